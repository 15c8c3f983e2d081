apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: stock
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: localhost/busybox:1
    numNodes: 2
    numProcPerNode: 3
    command: [sh, -c, 'touch /cache/x && echo "\"$PET_NODE_RANK of $PET_NNODES, $PET_NPROC_PER_NODE each\"" >$TRAINJOB_RESULT_FILE']
    resourcesPerNode:
      requests: {memory: 16Mi}
  podTemplateOverrides:
    - targetJobs: [{name: node}]
      spec:
        volumes: [{name: cache, emptyDir: {}}]
        containers:
          - name: node
            volumeMounts: [{name: cache, mountPath: /cache}]
