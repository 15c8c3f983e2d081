# shellcheck shell=sh disable=SC2154,SC2034
# The entry script's hooks for Ray. ray_node.py runs beside the command on node 0, and in place of it on the others.
# It leaves a file `joined` once all nodes have, and a file `ending` with "KIND MESSAGE" if Ray cannot go on.

tj_ray=$tj_scratch/ray-node

tj_run_ray() {
  # Both variables hold words that were quoted for the shell.
  eval "tj_exec $tj_ray_python \"\$tj_config/ray_node.py\" --folder=\"\$tj_ray\" \
    --patience-seconds=$tj_gate_seconds --grace-seconds=$tj_grace_seconds --poll-seconds=$tj_poll_seconds $tj_ray_arguments"
}

tj_require_python() {
  command -v "$1" >/dev/null || tj_give_up setup \
    "Ray needs $1, which this image lacks. Use an image with Ray, or name its Python with Ray(python=[...])"
}

tj_before_command() {
  mkdir -p "$tj_ray"
  eval "tj_require_python $tj_ray_python"
  case $RAY_ADDRESS in "$TRAINJOB_HOST_0":*)
    case $TRAINJOB_HOST_0 in *:*) RAY_ADDRESS="[$TRAINJOB_HOST_0]:${RAY_ADDRESS##*:}" ;; esac ;;
  esac
  [ "$TRAINJOB_NODE_RANK" = 0 ] || return 0
  tj_run_ray &
  tj_ray_pid=$!
  trap 'kill $tj_ray_pid 2>/dev/null' EXIT
  # Later than ray_node.py's own limit, which can say more, but starts only once Python has.
  sleep $((tj_gate_seconds + 10)) >/dev/null 2>&1 &
  tj_timer=$!
  until [ -e "$tj_ray/joined" ]; do
    kill -0 $tj_timer 2>/dev/null || tj_give_up gate "gave up after $tj_gate_seconds s of waiting for Ray to start"
    kill -0 $tj_ray_pid 2>/dev/null || tj_give_up_before_joining
    tj_nap 0.05
  done
  { kill -KILL $tj_timer && wait $tj_timer; } 2>/dev/null
}

tj_give_up_before_joining() {
  tj_read_oom_kills
  tj_kind=setup tj_reason="Ray's head ended as it started"
  [ "$tj_kills" = 0 ] || tj_reason="it ran out of memory as Ray started. Raise memory_per_node"
  [ "$tj_kills" != 0 ] || [ ! -e "$tj_ray/ending" ] || read -r tj_kind tj_reason <"$tj_ray/ending"
  tj_give_up "$tj_kind" "$tj_reason"
}

tj_serve() { tj_run_ray; }

# A driver that has lost a node may wait for its resources for ever.
tj_each_second() {
  [ "$TRAINJOB_NODE_RANK" = 0 ] && [ -e "$tj_ray/ending" ] || return 0
  : >"$tj_ray/stopped-the-command"
  tj_stop_from_within
}

tj_after_command() {
  [ -e "$tj_ray/ending" ] || return 0
  read -r tj_kind tj_reason <"$tj_ray/ending"
  if [ "$tj_kind" != lost ]; then
    [ -n "$tj_stopped" ] || [ "$tj_oom_kills" != 0 ] || tj_give_up "$tj_kind" "$tj_reason"
    return
  fi
  [ ! -e "$tj_ray/stopped-the-command" ] || tj_stopped='' tj_code=1
  [ "$tj_code" = 0 ] || tj_extra_fields="lost_node=$tj_reason"
}
