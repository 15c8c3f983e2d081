# shellcheck shell=sh disable=SC2154,SC2034
# Passes signals on to the command, and stops it so that it can save its work.

tj_trap_signals() {
  trap tj_stop TERM
  # Linux's numbers for HUP, INT, QUIT, ABRT, USR1, USR2, ALRM, CONT, WINCH and PWR, then the real-time signals.
  tj_number=34
  while [ $tj_number -le 64 ]; do
    set -- "$@" $tj_number
    tj_number=$((tj_number + 1))
  done
  for tj_number in 1 2 3 6 10 12 14 18 28 30 "$@"; do
    # shellcheck disable=SC2064
    command trap "tj_pass_on $tj_number" "$tj_number" 2>/dev/null
  done
}

# PID NUMBER FIELD: whether that signal is in a mask of the process, such as SigCgt for those that it handles.
tj_has_signal() (
  while read -r tj_key tj_mask; do
    [ "$tj_key" = "$3:" ] || continue
    if [ "$2" -le 32 ]; then tj_mask=${tj_mask#????????}; else tj_mask=${tj_mask%????????}; fi
    exit $((!(0x$tj_mask >> ($2 - 1) % 32 & 1)))
  done <"/proc/$1/status"
  exit 1
) 2>/dev/null

tj_handles_sigterm() { tj_has_signal "$1" 15 SigCgt; }

tj_is_a_shell() {
  case $(readlink "/proc/$1/exe") in */sh | */ash | */bash | */dash | */zsh) return 0 ;; */busybox) ;; *) return 1 ;; esac
  case $(tr '\0' ' ' <"/proc/$1/cmdline") in sh\ * | ash\ * | /bin/sh\ * | /bin/ash\ *) ;; *) return 1 ;; esac
} 2>/dev/null

# The first process of a container gets only the signals that it has asked for. Where /proc cannot tell, all go through.
tj_pass_on() {
  if [ -z "$tj_child" ]; then
    [ ! -e "$tj_scratch/stopping" ] || tj_stop
  elif tj_has_signal "$tj_child" "$1" SigCgt || tj_has_signal "$tj_child" "$1" SigBlk || ! tj_handles_sigterm $$; then
    kill -"$1" "$tj_child" 2>/dev/null
  fi
}

# The pod's preStop hook leaves this mark, whichever signal the image stops on.
tj_heed_the_kubelet() {
  [ ! -s "$tj_scratch/stopping" ] || { tj_stopped=signal && read -r tj_stopped_at <"$tj_scratch/stopping"; }
}

tj_stop() {
  [ -s "$tj_scratch/stopping" ] || date +%s.%N >"$tj_scratch/stopping"
  tj_stopped=signal
  tj_heed_the_kubelet
  if [ -n "$tj_child" ]; then
    tj_interrupt
  elif [ -z "$tj_code" ]; then
    tj_finish 143
  fi
}

# Prints "PID STATE PARENT GROUP SESSION ..." for each process, as in proc(5) but without its name.
tj_list_processes() { cat /proc/[0-9]*/stat 2>/dev/null | sed 's/ (.*) / /'; }

# The processes that the command has left behind, without their children.
tj_list_orphans() {
  tj_list_processes | {
    tj_members=' ' tj_candidates=''
    while read -r tj_pid tj_state tj_parent _ tj_its_session _; do
      [ "$tj_state" != Z ] || continue
      if [ "$tj_its_session" = "$tj_session" ]; then
        tj_members="$tj_members$tj_pid " tj_candidates="$tj_candidates $tj_pid:$tj_parent"
      elif [ "$$:$tj_parent" = 1:1 ] && { [ "$tj_its_session" != 1 ] || [ -z "$tj_setsid" ]; }; then
        echo "$tj_pid"
      fi
    done
    for tj_pair in $tj_candidates; do
      case $tj_members in *" ${tj_pair#*:} "*) ;; *) echo "${tj_pair%:*}" ;; esac
    done
  }
}

# A shell dies of SIGTERM without passing it on. Those of its children that handle the signal get it next. The others,
# such as `tee`, come last, and the children's children are theirs to stop, because the saving may depend on both.
tj_stop_orphans() {
  tj_deadline=$(($(date +%s) + tj_grace_seconds)) tj_signalled=' ' tj_idle_looks=0
  while [ "$(date +%s)" -le $tj_deadline ]; do
    tj_idle_looks=$((tj_idle_looks + 1)) tj_left=''
    for tj_pid in $(tj_list_orphans); do
      kill -0 "$tj_pid" 2>/dev/null || continue
      tj_left="$tj_left $tj_pid"
      if [ "$tj_signalled" != "${tj_signalled#* "$tj_pid" }" ]; then
        tj_idle_looks=0
      elif tj_handles_sigterm "$tj_pid" || tj_is_a_shell "$tj_pid"; then
        tj_idle_looks=0 tj_signalled="$tj_signalled$tj_pid "
        kill -TERM "$tj_pid" 2>/dev/null
      fi
    done
    [ -n "$tj_left" ] || break
    # Not at the first look, at which a pipe's reader may still be passing on the last lines.
    # shellcheck disable=SC2086
    [ $tj_idle_looks -lt 2 ] || kill -TERM $tj_left 2>/dev/null
    tj_nap 0.1
  done
}
