ssh:
  port: 22
  useSecrets: true
  hostKey: not-a-real-key
worker:
  number: 1
  image: {repository: localhost/train, tag: 1}
master:
  image: {repository: localhost/train, tag: 1}
  env: {GREETING: hello}
  args:
    - mpiexec -n 2 --hostfile /horovod/generated/hostfile sh -c 'echo "$GREETING from $(hostname)"'
    - '| sort -u | grep -c hello >$TRAINJOB_RESULT_FILE'
