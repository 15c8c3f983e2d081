# The image's entrypoint starts each pod, and the master's differs from the workers'.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: census
  labels: {team: vision}
spec:
  runPolicy:
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: localhost/entrypoint:1
              args: [sh, -c, 'echo "\"$RANK of $WORLD_SIZE, port $MASTER_PORT, $VERSION\"" | tee $TRAINJOB_RESULT_FILE']
              env:
                - {name: VERSION, value: 3.10}
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: localhost/entrypoint:1
              args: [sh, -c, 'echo "$RANK of $WORLD_SIZE, port $MASTER_PORT"']
