# shellcheck shell=sh disable=SC2154,SC2034
# Passes on the stacks that pod/trainjob_stacks.py keeps, in the form that judge/stacks.py reads.

tj_stacks=$tj_scratch/python/stacks
tj_request='' tj_request_seconds=0

# Makes one line of a stack: "|FILE:LINE:FUNCTION" for each frame, innermost first, with @ before a library's file.
tj_join_frames() {
  sed -nE 's#File ".*/(site|dist)-packages/#File "@#; s#File ".*/lib(64)?/python[0-9.]+/#File "@#; s#File "<frozen #File "@<#
    s#File ".*/scratch/python/trainjob_#File "@trainjob_#; s#File ".*/scratch/requirements/packages/#File "@#
    s#^ *File "(.*)", line ([0-9]+),? in (.*)#|\1:\2:\3#p' | tr -d '\n' | cut -c 1-3500
}

tj_sampled_pids() { (cd "$tj_stacks" && printf '%s\n' [0-9]*) | grep -x '[0-9]*' | sort -n; }

# PID FACTS: a process that computes or waits for a lock has no system call that a signal could cut short.
tj_may_be_signalled() {
  [ "$tj_request_seconds" -gt 1 ] || return # Its thread may not have seen the request yet.
  tj_descriptor=${2#* fd=}
  # shellcheck disable=SC3013
  [ "/proc/$1/fd/${tj_descriptor%% *}" -ef "$tj_stacks/$1.signal" ] && tj_has_signal "$1" 63 SigCgt &&
    { grep -q '^State:.R' "/proc/$1/status" || grep -q futex "/proc/$1/wchan"; }
}

tj_take_sample() {
  tj_now=$(date +%s)
  for tj_pid in $(tj_sampled_pids); do
    tj_state=$(sed -n 's/^State:.\(.\).*/\1/p' "/proc/$tj_pid/status")
    { kill -0 "$tj_pid" && [ "$tj_state" != Z ] && read -r tj_time tj_facts <"$tj_stacks/$tj_pid"; } || continue
    tj_file=$tj_stacks/$tj_pid tj_answers=1
    if [ $((tj_now - tj_time)) -gt 2 ]; then
      # Its thread cannot get the GIL. The signal's stack serves for the next sample.
      tj_file=$tj_stacks/$tj_pid.signal
      [ -s "$tj_file" ] || { tj_answers=0 && tj_may_be_signalled "$tj_pid" "$tj_facts" && kill -63 "$tj_pid"; }
    fi
    echo "trainjob-stack/1 $tj_request $tj_facts state=$tj_state age=$((tj_now - tj_time)) answers=$tj_answers $(tj_join_frames <"$tj_file")"
  done
}

# The monitor calls this each second. A request is a new number in the pod's annotation.
tj_answer_for_stacks() {
  if [ -e "$tj_stacks/overdue" ]; then
    rm -f "$tj_stacks/overdue"
    echo trainjob-stack/1 overdue >&5
  fi
  [ $((tj_seconds % 60)) != 0 ] || tj_forget_ended_processes
  tj_number=''
  read -r tj_number <"$TRAINJOB_DIR/peers/stacks"
  case $tj_number in '' | *[!0-9]*) return 0 ;; esac
  if [ "$tj_number" != "$tj_request" ] && [ $tj_request_seconds = 0 ]; then
    tj_request=$tj_number tj_request_seconds=1
    : >"$tj_scratch/samples"
    for tj_file in "$tj_stacks"/*.signal; do [ ! -e "$tj_file" ] || : >"$tj_file"; done
    [ ! -d "$tj_stacks" ] || { : >"$tj_stacks/wanted" && return 0; }
  elif [ $tj_request_seconds != 0 ]; then
    tj_take_sample >>"$tj_scratch/samples"
    tj_request_seconds=$((tj_request_seconds + 1))
    [ $tj_request_seconds -gt 3 ] || return 0
  else
    return 0
  fi
  rm -f "$tj_stacks/wanted"
  tj_request_seconds=0
  # The end of a line also brings out a progress bar, which the container runtime holds back until then.
  echo "trainjob-stack/1 $tj_request err" >&5
  while IFS= read -r tj_line; do printf '%s\n' "$tj_line"; done <"$tj_scratch/samples"
  [ -s "$tj_scratch/samples" ] || ! tj_runs_one_rank || echo "trainjob-stack/1 $tj_request one-rank"
  echo "trainjob-stack/1 $tj_request out"
}

# Without the hook, only the way in which the processes were started shows that none is a second rank.
tj_runs_one_rank() {
  [ "$LOCAL_RANK" = 0 ] && cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\0' '\n' |
    grep -E '^(LOCAL_RANK=|TORCHELASTIC_RUN_ID=|--multiprocessing-fork)' |
    sort -u | { read -r tj_line && [ "$tj_line" = LOCAL_RANK=0 ] && ! read -r _; }
}

tj_forget_ended_processes() {
  for tj_pid in $(tj_sampled_pids); do
    read -r tj_time _ <"$tj_stacks/$tj_pid"
    kill -0 "$tj_pid" || [ $(($(date +%s) - tj_time)) -lt 60 ] || rm -f "$tj_stacks/$tj_pid" "$tj_stacks/$tj_pid".*
  done
}

# For the termination message of a node that failed or was stopped: where its processes last were, in short.
tj_print_last_stacks() {
  tj_now=$(date +%s)
  for tj_pid in $(tj_sampled_pids | tail -n 64); do
    read -r tj_time tj_facts <"$tj_stacks/$tj_pid"
    tj_file=$tj_stacks/$tj_pid
    # shellcheck disable=SC3013
    [ ! -s "$tj_file.signal" ] || [ "$tj_file" -nt "$tj_file.signal" ] || tj_file=$tj_file.signal
    echo "${tj_facts##* } age=$((tj_now - tj_time)) pid=${tj_facts#* pid=} $(tj_join_frames <"$tj_file")"
  done | sed -E 's/(\|@[^|]*)(\|@[^|]*)+(\|@[^|]*)/\1\3/g' | cut -c 1-360 | sort -r | head -n 10
} 2>/dev/null
