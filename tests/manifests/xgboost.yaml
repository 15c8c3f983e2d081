apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: trees
spec:
  xgbReplicaSpecs:
    Master:
      template: &pod
        spec:
          containers:
            - name: xgboost
              image: localhost/busybox:1
              command:
                - sh
                - -c
                - |
                  others=$(echo "$WORKER_ADDRS" | tr , '\n' | grep -vxc "$MASTER_ADDR")
                  echo "\"$RANK of $WORLD_SIZE, port $MASTER_PORT, $others workers\"" >$TRAINJOB_RESULT_FILE
              ports:
                - {name: xgboostjob-port, containerPort: 9991}
    Worker:
      replicas: 2
      template: *pod
