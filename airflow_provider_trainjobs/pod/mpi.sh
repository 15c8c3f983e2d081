# shellcheck shell=sh disable=SC2154,SC2034
# The entry script's hooks for MPI. Node 0 runs the user's command; the other nodes wait for its ranks.
#
# A job of several nodes adds a transport, which redefines these:
#   tj_check_transport            give up if the image lacks something
#   tj_open_transport             accept the other nodes
#   tj_remote ADDRESS POD LINE    run a shell line on a node, through mpi-session.sh
#   tj_greet ADDRESS POD          succeed if that node is ready
#   tj_await_launchers_end        on a worker that Kubernetes would not remove with the launcher

tj_mpi=$tj_scratch/mpi

tj_check_transport() { :; }
tj_open_transport() { :; }
tj_greet() { tj_ask "$1" "$2" true; }

# Like tj_remote, for a request of ours, which must not be taken for a launcher's.
tj_ask() { tj_remote "$1" "$2" "trainjob:$3"; }

tj_before_gate() {
  mkdir -m 700 "$tj_mpi"
  mkdir -p "$tj_mpi/bin" "$tj_mpi/signalled" "$tj_mpi/greetings" "$tj_scratch/mpi-hosts"
  # Open MPI keeps its sockets in a temporary folder, which a read-only root lacks.
  [ -w "${TMPDIR:-/tmp}" ] || { export TMPDIR="$tj_scratch/tmp" && mkdir -p "$TMPDIR"; }
  tj_check_transport
}

tj_before_command() {
  case $TRAINJOB_MPI_IMPLEMENTATION/$tj_peers in
    openmpi/*) ;;
    *:*) tj_give_up setup "MPICH's and Intel MPI's hostfile cannot hold IPv6 addresses. Use Open MPI, or IPv4 for pods." ;;
  esac
  tj_write_hostfiles
  for tj_file in "$tj_config"/mpi-bin-*.sh; do
    tj_name=${tj_file##*/mpi-bin-}
    ln -s "$tj_file" "$tj_mpi/bin/${tj_name%.sh}"
  done
  export PATH="$tj_mpi/bin:$PATH"
  # Remote sessions start from this file, so no value has to travel on a command line.
  (PATH=${PATH%"$tj_path_suffix"} && export -p) >"$tj_mpi/environment.part"
  mv "$tj_mpi/environment.part" "$tj_mpi/environment"
  tj_open_transport
  [ "$TRAINJOB_NODE_RANK" != 0 ] || tj_await_workers
}

# Also lists "RANK ADDRESS POD" of the nodes that run ranks in `hosts`. Only the exec transport knows the pods.
tj_write_hostfiles() {
  tj_pods='' tj_rank=0
  [ ! -e "$TRAINJOB_DIR/peers/pods" ] || read -r tj_pods <"$TRAINJOB_DIR/peers/pods"
  tj_launcher_pod=${tj_pods%% *}
  for tj_address in $tj_peers; do
    read -r _ tj_slots
    if [ "$tj_slots" != slots=0 ]; then
      echo "$tj_rank $tj_address ${tj_pods%% *}"
      echo "$tj_address:${tj_slots#slots=}" >&3
    fi
    tj_pods=${tj_pods#* } tj_rank=$((tj_rank + 1))
  done <"$tj_config/hostfile" >"$tj_mpi/hosts" 3>"$tj_mpi/hydra-hostfile"

  tj_folder=$tj_scratch/mpi-hosts tj_file=$tj_mpi/hydra-hostfile
  [ "$TRAINJOB_MPI_IMPLEMENTATION" != openmpi ] || tj_file=$TRAINJOB_HOSTFILE
  cat "$tj_file" >"$tj_folder/hostfile"
  { echo '#!/bin/sh' && sed 's/^/echo /' "$tj_mpi/hydra-hostfile"; } >"$tj_folder/discover_hosts.sh"
  chmod +x "$tj_folder/discover_hosts.sh"
  ln -s "$tj_config/mpi-bin-ssh.sh" "$tj_folder/kubexec.sh"
}

# FUNCTION: calls it with RANK ADDRESS POD for each of the other nodes, 32 at a time.
tj_for_each_worker() (
  tj_count=0
  while read -r tj_rank tj_address tj_pod; do
    [ "$tj_rank" != 0 ] || continue
    "$1" "$tj_rank" "$tj_address" "$tj_pod" &
    tj_count=$((tj_count + 1))
    [ $((tj_count % 32)) != 0 ] || wait
  done <"$tj_mpi/hosts"
  wait
)

tj_await_worker() {
  until tj_greet "$2" "$3" >/dev/null 2>"$tj_mpi/greetings/$1"; do
    if [ "$(date +%s)" -ge "$tj_deadline" ]; then
      echo "node $1 ($2) to answer: $(tail -n 1 "$tj_mpi/greetings/$1" | tr -d '\r')" >>"$tj_mpi/silent"
      return
    fi
    tj_nap 0.2
  done
}

tj_await_workers() {
  tj_deadline=$(($(date +%s) + tj_gate_seconds))
  # In the background, because only `wait` lets a trap run.
  tj_for_each_worker tj_await_worker &
  wait $!
  [ ! -e "$tj_mpi/silent" ] ||
    tj_give_up gate "gave up after $tj_gate_seconds s of waiting for $(sort -k 2n "$tj_mpi/silent" | head -n 1)"
}

tj_serve() {
  PATH=$PATH$tj_path_suffix
  [ "$tj_several_jobs" = 1 ] || exec sleep 2147483647
  tj_await_launchers_end
}

tj_stop_worker() { tj_ask "$2" "$3" --stop-ranks >/dev/null 2>&1; }

tj_interrupt() {
  # An evicted launcher takes only the pods of its own Job with it.
  if [ "$TRAINJOB_NODE_RANK$tj_several_jobs" = 01 ]; then tj_for_each_worker tj_stop_worker & fi
  {
    tj_stop_ranks
    kill -TERM "$tj_child" 2>/dev/null
  } &
}

# The result is read from node 0, and a separate launcher does not run rank 0.
tj_after_command() {
  read -r tj_rank tj_address tj_pod <"$tj_mpi/hosts"
  if [ "$TRAINJOB_NODE_RANK:$tj_code:$tj_stopped" != 0:0: ] || [ "$tj_rank" = 0 ] || [ -e "$TRAINJOB_RESULT_FILE" ]; then
    return 0
  fi
  # The marker sets the file apart from whatever the user's login shell prints.
  # shellcheck disable=SC2016
  tj_line='[ ! -f "$TRAINJOB_RESULT_FILE" ] || { echo; echo trainjob-result; cat "$TRAINJOB_RESULT_FILE"; }'
  tj_deadline=$(($(date +%s) + 360))
  until tj_ask "$tj_address" "$tj_pod" "$tj_line" >"$tj_mpi/result" </dev/null; do
    if [ -n "$tj_stopped" ] || [ "$(date +%s)" -ge "$tj_deadline" ]; then
      echo "trainjob: the command succeeded, but node $tj_rank could not be asked for its result" >&2
      tj_code=1
      return
    fi
    sleep 2
  done
  if grep -qx trainjob-result "$tj_mpi/result"; then
    sed '1,/^trainjob-result$/d' "$tj_mpi/result" >"$TRAINJOB_RESULT_FILE"
  fi
}
