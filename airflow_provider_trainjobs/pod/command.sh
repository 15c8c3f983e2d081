# shellcheck shell=sh disable=SC2154,SC2034
# Runs the user's command as a container runtime would: in a session of its own, and with no signal ignored.
#
# A shell makes whatever it starts with `&` ignore SIGINT and SIGQUIT for good, and runs no trap while it waits for
# anything else. So the command runs in the foreground of a keeper, whose parent is killed to set this shell free.

tj_own_pid() { tj_pid=$(exec /bin/sh -c 'echo $PPID'); }

tj_start_command() {
  tj_setsid=$(command -v setsid)
  tj_monitor &
  tj_monitor=$!
  # A shell announces a child that was killed, so only the command gets the real stderr.
  {
    (
      tj_own_pid && tj_starter=$tj_pid
      (tj_keep_command "$@")
      exit # A shell would run its last command in place of itself.
    ) || :
  } 4>&2 2>/dev/null
  read -r tj_keeper tj_child <"$tj_scratch/pids" || tj_give_up setup "the command could not be started"
}

tj_keep_command() {
  trap : TERM
  tj_trap_signals :
  tj_own_pid && tj_keeper=$tj_pid
  (
    tj_own_pid
    echo "$tj_keeper $tj_pid" >"$tj_scratch/pids"
    kill -KILL "$tj_starter"
    tj_run_role "$@"
  ) 2>&4 4>&-
  true >"$tj_scratch/exit-code-$?" # A full disk still has room for a name.
  kill "$tj_monitor"
}

tj_run_role() {
  PATH=${PATH%"$tj_path_suffix"}
  while [ "${1%=*}" != "--$TRAINJOB_ROLE" ]; do shift $((${1#*=} + 1)); done
  tj_keep=${1#*=}
  shift
  if [ "$tj_keep" = 0 ]; then
    tj_serve
    exit
  fi
  # Drop the other roles' words by rotating this role's to the end.
  if [ "$tj_keep" != $# ]; then
    tj_total=$#
    for tj_word; do
      [ "$tj_keep" -gt 0 ] || break
      set -- "$@" "$tj_word"
      tj_keep=$((tj_keep - 1))
    done
    shift "$tj_total"
  fi
  tj_exec "$@"
}

tj_read_exit_code() {
  set -- "$tj_scratch"/exit-code-*
  [ -e "$1" ] && tj_code=${1##*-}
}

# The keeper ends the monitor, and a trapped signal interrupts `wait`.
tj_await_command() {
  until tj_read_exit_code || ! kill -0 "$tj_keeper"; do
    if kill -0 "$tj_monitor"; then wait "$tj_monitor"; else tj_nap 0.1; fi
  done
  tj_read_exit_code || tj_code=137
  tj_session=$tj_child tj_child=''
} 2>/dev/null
