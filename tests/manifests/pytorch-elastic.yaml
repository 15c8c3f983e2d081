apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic
spec:
  elasticPolicy: {rdzvBackend: c10d, minReplicas: 2, maxReplicas: 8, maxRestarts: 5}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: localhost/train:1
              command: [python, -m, torch.distributed.run, --rdzv_backend=c10d, --no-python, sh, -c]
              args: ['echo "$WORLD_SIZE" >$TRAINJOB_RESULT_FILE']
