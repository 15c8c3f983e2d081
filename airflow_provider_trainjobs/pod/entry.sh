#!/bin/sh
# Runs in the user's image:
#   entry.sh gate                          wait for the other nodes, as an init container
#   entry.sh run --ROLE=N WORD... ...      wait for them, then run the N words of this node's role
#
# A framework's script may redefine these hooks. They run in this shell, and may call tj_give_up.
#   tj_before_gate      start what other nodes will connect to
#   tj_before_command   TRAINJOB_HOST_<rank>, $TRAINJOB_HOSTFILE and the framework's variables are set by now
#   tj_serve            runs in place of a command, in a subshell, for a role that has none
#   tj_exec WORD...     replaces that subshell with the command
#   tj_interrupt        stops that subshell, $tj_child, without blocking
#   tj_after_command    the exit code is in $tj_code
# shellcheck source=/dev/null disable=SC2154,SC2034,SC2317,SC2329

tj_config=$TRAINJOB_DIR/config
tj_scratch=$TRAINJOB_DIR/scratch
# The user's PATH may lack the basic tools.
tj_path_suffix=:/usr/bin:/bin
PATH=$PATH$tj_path_suffix
. "$tj_config/job.sh"
. "$tj_config/report.sh"
. "$tj_config/gate.sh"

tj_before_gate() { :; }
tj_before_command() { :; }
tj_exec() { exec "$@"; }
tj_interrupt() { kill -TERM "$tj_child" 2>/dev/null; }
tj_after_command() { :; }

# In a folder of its own, so that no other file of ours can be imported.
tj_install_python_hook() {
  mkdir -p "$tj_scratch/python"
  ln -sf "$tj_config/python_hook.py" "$tj_scratch/python/sitecustomize.py"
  export PYTHONPATH="$tj_scratch/python${PYTHONPATH:+:$PYTHONPATH}"
}

tj_find_role() {
  TRAINJOB_NODE_RANK=$((TRAINJOB_FIRST_RANK + JOB_COMPLETION_INDEX))
  TRAINJOB_ROLE_INDEX=$TRAINJOB_NODE_RANK
  for tj_entry in $tj_roles; do
    TRAINJOB_ROLE=${tj_entry%:*} tj_count=${tj_entry#*:}
    [ "$TRAINJOB_ROLE_INDEX" -ge "$tj_count" ] || break
    TRAINJOB_ROLE_INDEX=$((TRAINJOB_ROLE_INDEX - tj_count))
  done
  export TRAINJOB_NODE_RANK TRAINJOB_ROLE TRAINJOB_ROLE_INDEX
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

tj_stop() {
  tj_stopped=signal tj_stopped_at=${tj_stopped_at:-$(date +%s.%N)}
  if [ -n "$tj_child" ]; then
    tj_interrupt
  elif [ -z "$tj_code" ]; then
    tj_finish 143
  fi
}

# A shell in the user's command dies of SIGTERM without passing it on. Its children still need their time.
tj_await_orphans() {
  [ $$ = 1 ] || return 0
  kill -TERM -1 2>/dev/null
  tj_deadline=$(($(date +%s) + tj_grace_seconds))
  while kill -0 -1 2>/dev/null && [ "$(date +%s)" -le $tj_deadline ]; do tj_nap 0.1; done
}

tj_child='' tj_code='' tj_stopped='' tj_stopped_at='' tj_extra_fields=''
trap tj_stop TERM INT
tj_find_role

if [ "$1" = gate ]; then
  tj_gate_as_init_container
  exit
fi
shift
echo trainjob-log/1 # a log that lacks this line has lost its beginning
. "$tj_config/role-$TRAINJOB_ROLE.sh"
tj_before_gate
tj_gate
tj_export
tj_before_command
: >"$tj_scratch/past-gate"
tj_began=$(date +%s.%N)

tj_run_role "$@" &
tj_child=$!
# A trapped signal interrupts wait.
while
  wait "$tj_child"
  tj_code=$?
  kill -0 "$tj_child" 2>/dev/null
do :; done
tj_child=
tj_ended=$(date +%s.%N)
[ -z "$tj_stopped" ] || tj_await_orphans
tj_after_command
tj_finish "$tj_code"
