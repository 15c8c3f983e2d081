apiVersion: batch/v1
kind: Job
metadata:
  name: early-paddle
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      volumes:
        - name: shared
          glusterfs: {endpoints: storage, path: training}
      containers:
        - name: paddle
          image: localhost/busybox:1
          command: [sh, -c, 'touch /data/x && echo "\"$TRAINER_COUNT $CONF_PADDLE_PORT\"" >$TRAINJOB_RESULT_FILE']
          resources:
            requests: {cpu: 10m}
            limits: {cpu: 1, alpha.kubernetes.io/nvidia-gpu: 2}
          env:
            - {name: TRAINER_COUNT, value: "2"}
            - {name: CONF_PADDLE_PORT, value: "7200"}
          volumeMounts:
            - {name: shared, mountPath: /data}
