# shellcheck shell=sh disable=SC2154,SC2034
# Passes signals on to the command, and stops it so that it can save its work.

# Linux's numbers for HUP, INT, QUIT, ABRT, USR1, USR2, ALRM, CONT, WINCH and PWR, then the real-time signals.
tj_signals='1 2 3 6 10 12 14 18 28 30' tj_number=34
while [ $tj_number -le 64 ]; do tj_signals="$tj_signals $tj_number" tj_number=$((tj_number + 1)); done

# FUNCTION: it gets the signal's number. Subshells need this too, as `pkill -f` finds the user's words in them.
tj_trap_signals() {
  for tj_number in $tj_signals; do
    # shellcheck disable=SC2064
    command trap "$1 $tj_number" "$tj_number" 2>/dev/null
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

# The pod's preStop hook leaves this mark, whichever signal the image stops on. On a full disk it is empty.
tj_heed_the_kubelet() {
  [ ! -e "$tj_scratch/stopping" ] || { tj_stopped=signal && read -r tj_stopped_at <"$tj_scratch/stopping"; }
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

# PID: prints when an orphan is to be stopped. Whatever reads a pipe, such as `tee`, is needed until the others have gone.
tj_turn_of() {
  if tj_handles_sigterm "$1" && ! tj_is_a_shell "$1"; then
    echo first
  elif [ -p "/proc/$1/fd/0" ]; then
    echo last
  elif tj_is_a_shell "$1"; then
    echo first
  else
    echo second
  fi
}

# A shell dies of SIGTERM without passing it on, so its children get it here, those that handle it first. Their own
# children are theirs to stop, because the saving may depend on them.
tj_stop_orphans() {
  tj_deadline=$(($(date +%s) + tj_grace_seconds)) tj_signalled=' ' tj_had_only_readers=''
  while [ "$(date +%s)" -le $tj_deadline ]; do
    tj_first='' tj_second='' tj_last=''
    for tj_pid in $(tj_list_orphans); do
      kill -0 "$tj_pid" 2>/dev/null || continue
      # A program that is exiting has dropped its handler, and must not then let the next turn begin.
      case $tj_signalled in *" $tj_pid "*) tj_turn=first ;; *) tj_turn=$(tj_turn_of "$tj_pid") ;; esac
      case $tj_turn in
        first) tj_first="$tj_first $tj_pid" ;;
        second) tj_second="$tj_second $tj_pid" ;;
        last) tj_last="$tj_last $tj_pid" ;;
      esac
    done
    [ -n "$tj_first$tj_second$tj_last" ] || break
    # The readers get one more look, in which to pass on the last lines.
    for tj_pid in ${tj_first:-${tj_second:-${tj_had_only_readers:+$tj_last}}}; do
      case $tj_signalled in *" $tj_pid "*) continue ;; esac
      kill -TERM "$tj_pid" 2>/dev/null
      tj_signalled="$tj_signalled$tj_pid "
    done
    if [ -z "$tj_first$tj_second" ]; then tj_had_only_readers=1; else tj_had_only_readers=''; fi
    tj_nap 0.1
  done
}
