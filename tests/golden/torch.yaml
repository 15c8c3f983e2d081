apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    trainjobs/record: '{"format":1,"owner":{"installation":"airflow","dag_id":"pretrain","task_id":"train","run_id":"scheduled__2026-01-01T00:00:00+00:00"},"submitted_at":0,"detached":false,"roles":[{"name":"worker","count":2,"gpus":8,"slots":8,"wrapped":true}],"objects":[["v1","Service","pretrain-train-bba6245f16-a1"],["networking.k8s.io/v1","NetworkPolicy","pretrain-train-bba6245f16-a1"],["policy/v1","PodDisruptionBudget","pretrain-train-bba6245f16-a1"],["v1","ConfigMap","pretrain-train-bba6245f16-a1"]],"needs":{"pods":"2","requests.nvidia.com/gpu":"16","requests.memory":"128Gi","limits.nvidia.com/gpu":"16","limits.memory":"128Gi"},"shape":"a26b3985b5105b7af249","min_nodes":null,"gang_scheduled":false,"exec_access":false,"startup_timeout":900,"placement_timeout":60,"stall_timeout":null,"keep_failed_for":0,"max_restarts":3,"fatal_exit_codes":[],"restart_exit_codes":[],"skip_exit_codes":[],"log_ranks":"leader","secret_sources":{},"reports_rounds":false,"answers_requests":true,"grace_period":120,"hardware_patterns":{},"metric_patterns":{},"installs":false}'
    trainjobs/try: '1'
  labels:
    app.kubernetes.io/managed-by: airflow-provider-trainjobs
    trainjobs/attempt: pretrain-train-bba6245f16-a1
    trainjobs/first-rank: '0'
    trainjobs/installation: d356152de93b95674157
    trainjobs/job: pretrain-train-bba6245f16
    trainjobs/task: 152b655d5d1983ea1545
  name: pretrain-train-bba6245f16-a1
  namespace: training
spec:
  backoffLimit: 0
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        karpenter.sh/do-not-disrupt: 'true'
        kubectl.kubernetes.io/default-container: trainer
        linkerd.io/inject: disabled
        trainjobs/attempt-number: '1'
        trainjobs/leader: pretrain-train-bba6245f16-a1-0.pretrain-train-bba6245f16-a1
      labels:
        app.kubernetes.io/managed-by: airflow-provider-trainjobs
        sidecar.istio.io/inject: 'false'
        trainjobs/attempt: pretrain-train-bba6245f16-a1
        trainjobs/first-rank: '0'
        trainjobs/installation: d356152de93b95674157
        trainjobs/job: pretrain-train-bba6245f16
        trainjobs/task: 152b655d5d1983ea1545
    spec:
      automountServiceAccountToken: false
      containers:
      - args:
        - --worker=2
        - torchrun
        - train.py
        command:
        - /bin/sh
        - $(TRAINJOB_DIR)/config/entry.sh
        - run
        env:
        - name: JOB_COMPLETION_INDEX
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: TRAINJOB_ATTEMPT
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['trainjobs/attempt-number']
        - name: TRAINJOB_LEADER_ADDR
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['trainjobs/leader']
        - name: TRAINJOB_POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        - name: TRAINJOB_DIR
          value: /trainjob
        - name: TRAINJOB_FIRST_RANK
          value: '0'
        - name: TRAINJOB_NODES
          value: '2'
        - name: TRAINJOB_RUN_KEY
          value: 4b18b0603358ee95c785
        - name: TRAINJOB_HOSTFILE
          value: $(TRAINJOB_DIR)/scratch/hostfile
        - name: TRAINJOB_FILES_DIR
          value: $(TRAINJOB_DIR)/files
        - name: TRAINJOB_RESULT_FILE
          value: $(TRAINJOB_DIR)/scratch/result.json
        - name: PYTHONUNBUFFERED
          value: '1'
        - name: TRAINJOB_NODE_RANK
          value: $(JOB_COMPLETION_INDEX)
        - name: TRAINJOB_ROLE
          value: worker
        - name: TRAINJOB_ROLE_INDEX
          value: $(JOB_COMPLETION_INDEX)
        - name: MASTER_ADDR
          value: $(TRAINJOB_LEADER_ADDR)
        - name: MASTER_PORT
          value: '29500'
        - name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT
          value: '120'
        - name: NODE_RANK
          value: $(TRAINJOB_NODE_RANK)
        - name: PET_MASTER_ADDR
          value: $(TRAINJOB_LEADER_ADDR)
        - name: PET_MASTER_PORT
          value: '29500'
        - name: PET_NNODES
          value: '2'
        - name: PET_NODE_RANK
          value: $(TRAINJOB_NODE_RANK)
        - name: PET_NPROC_PER_NODE
          value: '8'
        - name: PL_TRAINER_NUM_NODES
          value: '2'
        image: image
        lifecycle:
          preStop:
            exec:
              command:
              - /bin/sh
              - -c
              - PATH=$PATH:/usr/bin:/bin date +%s.%N >/trainjob/scratch/stopping;
                exec "$@"
              - sh
        name: trainer
        resources:
          limits:
            memory: 64Gi
            nvidia.com/gpu: '8'
          requests:
            memory: 64Gi
            nvidia.com/gpu: '8'
        startupProbe:
          exec:
            command:
            - /bin/sh
            - -c
            - test -e /trainjob/scratch/past-gate
          failureThreshold: 1073741824
          periodSeconds: 1
          timeoutSeconds: 30
        volumeMounts:
        - mountPath: /trainjob/config
          name: trainjob-config
        - mountPath: /trainjob/scratch
          name: trainjob-scratch
        - mountPath: /trainjob/peers
          name: trainjob-peers
        - mountPath: /dev/shm
          name: trainjob-shm
      enableServiceLinks: false
      restartPolicy: Never
      subdomain: pretrain-train-bba6245f16-a1
      terminationGracePeriodSeconds: 120
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 20
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 20
      volumes:
      - configMap:
          defaultMode: 365
          name: pretrain-train-bba6245f16-a1
        name: trainjob-config
      - emptyDir: {}
        name: trainjob-scratch
      - downwardAPI:
          items:
          - fieldRef:
              fieldPath: metadata.annotations['trainjobs/peers']
            path: addresses
          - fieldRef:
              fieldPath: metadata.annotations['trainjobs/pods']
            path: pods
          - fieldRef:
              fieldPath: metadata.annotations['trainjobs/stacks']
            path: stacks
          - fieldRef:
              fieldPath: metadata.annotations['trainjobs/patience']
            path: patience
        name: trainjob-peers
      - emptyDir:
          medium: Memory
          sizeLimit: '34359738368'
        name: trainjob-shm
  ttlSecondsAfterFinished: 604800
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/managed-by: airflow-provider-trainjobs
    trainjobs/attempt: pretrain-train-bba6245f16-a1
    trainjobs/installation: d356152de93b95674157
    trainjobs/job: pretrain-train-bba6245f16
    trainjobs/task: 152b655d5d1983ea1545
  name: pretrain-train-bba6245f16-a1
  namespace: training
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    trainjobs/attempt: pretrain-train-bba6245f16-a1
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: airflow-provider-trainjobs
    trainjobs/attempt: pretrain-train-bba6245f16-a1
    trainjobs/installation: d356152de93b95674157
    trainjobs/job: pretrain-train-bba6245f16
    trainjobs/task: 152b655d5d1983ea1545
  name: pretrain-train-bba6245f16-a1
  namespace: training
spec:
  ingress:
  - from:
    - podSelector:
        matchLabels:
          trainjobs/attempt: pretrain-train-bba6245f16-a1
  podSelector:
    matchLabels:
      trainjobs/attempt: pretrain-train-bba6245f16-a1
  policyTypes:
  - Ingress
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/managed-by: airflow-provider-trainjobs
    trainjobs/attempt: pretrain-train-bba6245f16-a1
    trainjobs/installation: d356152de93b95674157
    trainjobs/job: pretrain-train-bba6245f16
    trainjobs/task: 152b655d5d1983ea1545
  name: pretrain-train-bba6245f16-a1
  namespace: training
spec:
  minAvailable: 2
  selector:
    matchLabels:
      trainjobs/attempt: pretrain-train-bba6245f16-a1
---
apiVersion: v1
data:
  hostfile: 'pretrain-train-bba6245f16-a1-0.pretrain-train-bba6245f16-a1 slots=8

    pretrain-train-bba6245f16-a1-1.pretrain-train-bba6245f16-a1 slots=8

    '
  job.sh: 'tj_attempt=pretrain-train-bba6245f16-a1

    tj_nodes=2

    tj_roles=worker:2

    tj_needed=2

    tj_elastic=0

    tj_use_dns=1

    tj_several_jobs=0

    tj_gate_seconds=903

    tj_grace_seconds=120

    tj_poll_seconds=0.05

    tj_max_result_bytes=65536

    '
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/managed-by: airflow-provider-trainjobs
    trainjobs/attempt: pretrain-train-bba6245f16-a1
    trainjobs/installation: d356152de93b95674157
    trainjobs/job: pretrain-train-bba6245f16
    trainjobs/task: 152b655d5d1983ea1545
  name: pretrain-train-bba6245f16-a1
  namespace: training
