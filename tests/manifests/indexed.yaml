apiVersion: batch/v1
kind: Job
metadata:
  name: ddp
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: ddp-svc
      containers:
        - name: main
          image: localhost/busybox:1
          env: [{name: MASTER_ADDR, value: ddp-0.ddp-svc}]
          command:
            - sh
            - -c
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
                sleep 5 | nc -l -p 29500 >"$TRAINJOB_RESULT_FILE"
              else
                until echo '"hello from 1"' | nc "$MASTER_ADDR" 29500; do sleep 0.2; done
              fi
