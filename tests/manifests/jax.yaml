apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: mesh
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: jax
              image: localhost/busybox:1
              command:
                - sh
                - -c
                - |
                  [ "$1" = "$COORDINATOR_ADDRESS" ] || exit 3
                  echo "\"$PROCESS_ID of $NUM_PROCESSES, port $COORDINATOR_PORT\"" >$TRAINJOB_RESULT_FILE
              args: [sh, mesh-worker-0]
