apiVersion: batch.paddlepaddle.org/v1
kind: PaddleJob
metadata:
  name: servers
spec:
  withGloo: 1
  intranet: PodIP
  worker:
    replicas: 2
    template: &pod
      spec:
        containers:
          - name: paddle
            image: localhost/busybox:1
            command:
              - sh
              - -c
              - |
                [ "$PADDLE_TRAINING_ROLE" = TRAINER ] || exec sleep 600
                [ "${PADDLE_TRAINERS%,*}" = "$POD_IP" ] && first=first
                echo "\"$first $PADDLE_TRAINER_ID of $PADDLE_TRAINERS_NUM, gloo $PADDLE_WITH_GLOO\"" >$TRAINJOB_RESULT_FILE
  ps:
    replicas: 1
    template: *pod
