# shellcheck shell=sh disable=SC2154
# Gives a pod's ranks their grace period. mpirun and its daemons answer SIGTERM by killing every rank
# within seconds, so the signal goes to the ranks alone, and the rest stay until they end by themselves.

tj_is_rank() { grep -qsE '(OMPI_COMM_WORLD|PMI|HOROVOD)_RANK=' "/proc/$1/environ"; }

# A shell without a trap would die at once, which mpirun takes for the end of the rank.
tj_is_bare_shell() {
  case $(readlink "/proc/$1/exe") in */sh | */ash | */bash | */dash | */zsh | */busybox) ;; *) return 1 ;; esac
  grep -qs "^PPid:.$1\$" /proc/[0-9]*/status && ! grep -qsE '^SigCgt:.*[4-7c-f]...$' "/proc/$1/status"
}

# Once for each rank, and not for its children: one of them may be writing the checkpoint.
tj_signal_rank() {
  tj_parent=$(sed -n 's/^PPid:.//p' "/proc/$1/status" 2>/dev/null)
  if tj_is_bare_shell "$1"; then return; fi
  while tj_is_rank "$tj_parent"; do
    tj_is_bare_shell "$tj_parent" || return
    tj_parent=$(sed -n 's/^PPid:.//p' "/proc/$tj_parent/status" 2>/dev/null)
  done
  mkdir "$tj_mpi/signalled/$1" 2>/dev/null && kill -TERM "$1" 2>/dev/null
}

# Returns when nothing of MPI is left in this pod. A rank that starts in the meantime is signalled too.
tj_stop_ranks() {
  while :; do
    tj_busy=
    # shellcheck disable=SC2013
    for tj_file in $(grep -lsF "TRAINJOB_RUN_KEY=$TRAINJOB_RUN_KEY" /proc/[0-9]*/environ); do
      tj_pid=${tj_file%/environ} && tj_pid=${tj_pid#/proc/}
      if tj_is_rank "$tj_pid"; then
        tj_busy=1
        tj_signal_rank "$tj_pid"
      elif { read -r tj_name <"/proc/$tj_pid/comm"; } 2>/dev/null; then
        case $tj_name in mpirun* | mpiexec* | orterun | orted | prte* | hydra_* | horovodrun) tj_busy=1 ;; esac
      fi
    done
    [ -n "$tj_busy" ] || return 0
    sleep 1
  done
}
