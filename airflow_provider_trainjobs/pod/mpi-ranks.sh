# shellcheck shell=sh disable=SC2154
# Gives a pod's ranks their grace period. mpirun and its daemons answer SIGTERM by killing every rank
# within seconds, so the signal goes to the ranks alone, and the rest stay until they end by themselves.

tj_rank_variables='(OMPI_COMM_WORLD|PMI|HOROVOD)_RANK='

tj_has_a_rank_number() { grep -qsE "$tj_rank_variables" "/proc/$1/environ"; }

# Such a shell would die at once, which mpirun takes for the end of the rank.
tj_is_a_wrapper() {
  tj_is_a_shell "$1" || return
  grep -qs "^PPid:.$1\$" /proc/[0-9]*/status && ! tj_handles_sigterm "$1"
}

# Neither a wrapper around a rank, nor a rank's child, which may be writing the checkpoint.
tj_is_a_rank() {
  tj_parent=$1
  ! tj_is_a_wrapper "$1" || return
  while tj_parent=$(sed -n 's/^PPid:.//p' "/proc/$tj_parent/status" 2>/dev/null) && tj_has_a_rank_number "$tj_parent"; do
    tj_is_a_wrapper "$tj_parent" || return
  done
}

# Sorts this pod's ranks into $tj_handling and $tj_defenceless. Fails when nothing of MPI is left.
tj_find_ranks() {
  tj_busy='' tj_handling='' tj_defenceless=''
  # shellcheck disable=SC2013
  for tj_file in $(grep -lsF "TRAINJOB_RUN_KEY=$TRAINJOB_RUN_KEY" /proc/[0-9]*/environ); do
    tj_pid=${tj_file%/environ} && tj_pid=${tj_pid#/proc/}
    if tj_has_a_rank_number "$tj_pid"; then
      tj_busy=1
      tj_is_a_rank "$tj_pid" || continue
      if tj_handles_sigterm "$tj_pid"; then tj_handling="$tj_handling $tj_pid"; else tj_defenceless="$tj_defenceless $tj_pid"; fi
    elif { read -r tj_name <"/proc/$tj_pid/comm"; } 2>/dev/null; then
      case $tj_name in mpirun* | mpiexec* | orterun | orted | prte* | hydra_* | horovodrun) tj_busy=1 ;; esac
    fi
  done
  [ -n "$tj_busy" ]
}

# Each rank is signalled once, also one that starts in the meantime.
tj_stop_ranks() {
  read -r tj_first _ <"$tj_mpi/hosts"
  while tj_find_ranks; do
    # The first rank to die takes all others with it, and often only rank 0 saves. So its node decides when.
    [ -n "$tj_handling" ] || [ "$TRAINJOB_NODE_RANK" != "$tj_first" ] || tj_handling=$tj_defenceless
    for tj_pid in $tj_handling; do
      mkdir "$tj_mpi/signalled/$tj_pid" 2>/dev/null && kill -TERM "$tj_pid" 2>/dev/null
    done
    sleep 1
  done
}
