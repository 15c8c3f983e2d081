apiVersion: kubeflow.org/v1alpha1
kind: MPIJob
metadata:
  name: totals
spec:
  gpus: 16
  gpusPerNode: 8
  backoffLimit: 2
  template:
    spec:
      containers:
        - name: benchmark
          image: localhost/train:1
          command: [mpirun, hostname]
