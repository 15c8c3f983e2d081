apiVersion: v1
kind: List
items:
  - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainJob
    metadata: {name: tune}
    spec:
      runtimeRef: {name: team-torch, kind: TrainingRuntime}
      trainer:
        numNodes: 3
        env: [{name: FIRST, value: job}]
        resourcesPerNode:
          requests: {memory: 16Mi}
  - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainingRuntime
    metadata: {name: team-torch}
    spec:
      mlPolicy:
        numNodes: 2
        torch: {numProcPerNode: 2}
      template:
        metadata:
          labels: {team: vision}
        spec:
          network: {subdomain: peers}
          failurePolicy: {maxRestarts: 3}
          replicatedJobs:
            - name: node
              template:
                metadata:
                  labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
                spec:
                  backoffLimit: 0
                  template:
                    spec:
                      volumes: [{name: cache, emptyDir: {}}]
                      containers:
                        - name: node
                          image: localhost/busybox:1
                          command: [sh, -c]
                          args:
                            - touch /cache/x && echo "\"$PET_NODE_RANK of $PET_NNODES, $PET_NPROC_PER_NODE each, $FIRST $SECOND\"" >$TRAINJOB_RESULT_FILE
                          env: [{name: FIRST, value: runtime}, {name: SECOND, value: runtime}]
                          resources:
                            requests: {cpu: 10m, memory: 8Mi}
                          volumeMounts: [{name: cache, mountPath: /cache}]
