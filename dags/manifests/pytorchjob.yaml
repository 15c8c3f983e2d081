apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: ddp
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.com/trainer:1
              command: [torchrun, "$(TRAINJOB_FILES_DIR)/ddp.py"]
              args: [--seed, "{{ ds }}", --steps, "{{ params.steps }}"]
    Worker:
      replicas: 1
      template: *pod
