apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: sums
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: paddle
              image: localhost/train:1
              command: [python]
              args: [-m, paddle.distributed.launch, "$(TRAINJOB_FILES_DIR)/sums.py"]
              ports:
                - {name: master, containerPort: 37777}
