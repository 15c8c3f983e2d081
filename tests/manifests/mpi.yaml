apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: ranks
spec:
  slotsPerWorker: 2
  sshAuthMountPath: /home/trainer/.ssh
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: localhost/train:1
              securityContext: {runAsUser: 1000}
              args:
                - mpirun
                - --hostfile
                - /etc/mpi/hostfile
                - python
                - -c
                - |
                  import json, os, socket
                  from mpi4py import MPI
                  hosts = MPI.COMM_WORLD.gather(socket.gethostname())
                  if hosts:
                      with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
                          json.dump({"ranks": len(hosts), "hosts": len(set(hosts))}, file)
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: localhost/train:1
              securityContext: {runAsUser: 1000}
              command: [/usr/sbin/sshd, -De]
              readinessProbe:
                tcpSocket: {port: 22}
