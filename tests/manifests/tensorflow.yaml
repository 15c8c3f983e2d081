apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: towers
spec:
  tfReplicaSpecs:
    Chief:
      template: &pod
        spec:
          containers:
            - name: tensorflow
              image: localhost/busybox:1
              command: [sh, -c, 'echo "$TF_CONFIG" >$TRAINJOB_RESULT_FILE']
    Worker:
      replicas: 2
      template: *pod
    PS:
      template:
        spec:
          containers:
            - name: tensorflow
              image: localhost/busybox:1
              command: [sleep, 600]
