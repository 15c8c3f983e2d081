# shellcheck shell=sh disable=SC2154
# Kubernetes ends the pods of one Job together. This ends those of the job's other Jobs, when Airflow is not there to.

# Local nodes have a supervisor, and an elastic job outlives its nodes.
tj_can_notify() { [ "$TRAINJOB_POD_IP" != 127.0.0.1 ] && [ "$tj_elastic" = 0 ] && command -v python3 >/dev/null; }

tj_listen_to_other_jobs() {
  tj_can_notify || return 0
  python3 -IS "$tj_config/notices.py" listen "$tj_attempt" $$ $((tj_helper * tj_deciders)) 2>/dev/null </dev/null &
  trap 'tj_notify $?' EXIT
}

tj_notify() {
  case $1:$tj_helper:$tj_stopped in
    0:0:) tj_notice=finished-$TRAINJOB_NODE_RANK ;;
    0:* | *:peer) return ;;
    *) tj_notice=failed ;;
  esac
  # shellcheck disable=SC2086
  python3 -IS "$tj_config/notices.py" send "$tj_attempt" "$tj_notice" $tj_peers 2>/dev/null
}

# For a helper that no notice reaches. Returns when DNS has stopped showing the deciding nodes.
# A finished pod leaves $tj_ready_service at once, and the main Service only sometimes.
tj_await_the_deciders() {
  tj_misses=0 tj_limit=45 # until one is seen, a cached denial may be to blame
  tj_starting=$tj_gate_seconds
  while [ $tj_misses -lt $tj_limit ]; do
    sleep 2
    tj_rank=0 tj_alive='' tj_own_name=''
    for tj_entry in $tj_roles; do
      tj_count=${tj_entry#*:} && tj_count=${tj_count%:*}
      while [ "$tj_count" -gt 0 ] && read -r tj_name _; do
        [ $tj_rank != "$TRAINJOB_NODE_RANK" ] || tj_own_name=$tj_name
        [ "${tj_entry##*:}" = 1 ] || tj_alive=${tj_alive:-$(tj_resolve "$tj_name")}
        tj_count=$((tj_count - 1)) tj_rank=$((tj_rank + 1))
      done
    done <"$tj_config/hostfile"
    tj_starting=$((tj_starting - 2))
    if [ -n "$tj_ready_service" ]; then
      if [ -n "$(tj_resolve "$tj_ready_service")" ]; then
        tj_starting=0
      elif [ $tj_starting -le 0 ]; then # until then, they may be pulling their image
        tj_alive=
      fi
    fi
    if [ -n "$tj_alive" ]; then
      tj_misses=0 tj_limit=18 # outlasts a cached answer for its own name, too
    elif [ -n "$(tj_resolve "$tj_own_name")" ]; then # otherwise DNS itself is down
      tj_misses=$((tj_misses + 1))
    else
      tj_misses=0
    fi
  done
}

# The liveness probe of a helper that runs its image's entrypoint, which only the kubelet can stop.
tj_probe() {
  if mkdir "$tj_scratch/probed" 2>/dev/null; then
    { tj_find_domain && tj_await_the_deciders; : >"$tj_scratch/probed/over"; } >/dev/null 2>&1 </dev/null &
  fi
  [ -e "$tj_scratch/probed/over" ] || return 0
  echo "trainjob/1 stopped=peer" >"$tj_note_file"
  return 1
}
