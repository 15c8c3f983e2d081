apiVersion: v1
kind: List
items:
  - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainJob
    metadata: {name: ranks}
    spec:
      runtimeRef: {name: team-mpi}
      trainer:
        numNodes: 2
        env: [{name: FIRST, value: job}]
        command:
          - mpirun
          - python
          - -c
          - |
            import json, os, socket
            from mpi4py import MPI
            hosts = MPI.COMM_WORLD.gather(socket.gethostname())
            if hosts:
                with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
                    json.dump([len(hosts), len(set(hosts)), os.environ["FIRST"]], file)
  - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: ClusterTrainingRuntime
    metadata: {name: team-mpi}
    spec:
      mlPolicy:
        mpi: {numProcPerNode: 2, runLauncherAsNode: true, sshAuthMountPath: /home/trainer/.ssh}
      template:
        spec:
          successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
          replicatedJobs:
            - name: launcher
              dependsOn: [{name: node, status: Ready}]
              template:
                metadata:
                  labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
                spec:
                  template:
                    spec:
                      containers:
                        - name: node
                          image: localhost/train:1
                          securityContext: {runAsUser: 1000}
            - name: node
              template:
                spec:
                  template:
                    spec:
                      containers:
                        - name: node
                          image: localhost/train:1
                          securityContext: {runAsUser: 1000}
                          command: [/usr/sbin/sshd, -De]
                          readinessProbe:
                            tcpSocket: {port: 2222}
