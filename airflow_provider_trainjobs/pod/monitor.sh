# shellcheck shell=sh disable=SC2154,SC2034
# Looks at the node once a second while the command runs. Nothing depends on it but the evidence that it gathers.

tj_monitor() {
  trap 'kill $! 2>/dev/null; exit' TERM
  tj_trap_signals :
  tj_seconds=0 tj_group_checked=''
  while :; do
    sleep 1 &
    tj_tick=$!
    wait $tj_tick
    tj_seconds=$((tj_seconds + 1))
    read -r tj_keeper tj_child <"$tj_scratch/pids" || continue
    kill -0 "$tj_keeper" || exit
    [ ! -e "$tj_scratch/stopping" ] || continue
    tj_follow_oom_kills $tj_tick
    tj_answer_for_stacks
    tj_each_second
    tj_stop_if_apart
  done
} 5>&2 2>/dev/null

tj_stop_if_apart() {
  [ -z "$tj_group_checked" ] && [ -e "$tj_python/stepped-for-a-minute" ] || return 0
  tj_group_checked=1 tj_reason=$(tj_check_group)
  [ -n "$tj_reason" ] || return 0
  echo "$tj_reason" >"$tj_scratch/apart"
  tj_stop_from_within
}

# No kubelet knows of this stop, so none would end a command that ignores it.
tj_stop_from_within() {
  kill -TERM $$
  sleep "$tj_grace_seconds" &
  while kill -0 $!; do wait $!; done
  kill -KILL "$tj_child"
}

tj_require_one_group() {
  if [ -e "$tj_scratch/apart" ]; then
    read -r tj_reason <"$tj_scratch/apart" || tj_reason="node $TRAINJOB_NODE_RANK trained apart" # The disk is full.
  elif [ "$tj_code$tj_stopped" = 0 ]; then
    tj_reason=$(tj_check_group)
  fi
  [ -z "$tj_reason" ] || tj_give_up group "$tj_reason"
}
