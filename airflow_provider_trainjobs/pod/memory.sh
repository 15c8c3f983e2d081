# shellcheck shell=sh disable=SC2154,SC2034
# Tells an OOM kill that ended the command from one that the command outlived. No exit code shows either of them.

# A launcher takes some seconds to wind up, and so does the kernel to free a large process.
tj_outlived_after_seconds=30
tj_kills=0 tj_outlived=0 tj_kills_before=0 tj_killed_at=0 tj_last_quiet_pid=0

tj_read_oom_kills() {
  [ -z "$TRAINJOB_NOTE_FILE" ] || return 0 # A local node has no cgroup of its own.
  for tj_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r $tj_file ] || continue
    while read -r tj_key tj_value; do
      [ "$tj_key" != oom_kill ] || tj_kills=$tj_value
    done <$tj_file
  done
}

tj_started_another_program() {
  tj_list_processes | {
    while read -r tj_pid _ tj_parent _ tj_its_session _; do
      [ "$tj_parent:$tj_its_session" != "$tj_child:$tj_child" ] || [ "$tj_pid" -le "$tj_last_quiet_pid" ] || exit 0
    done
    exit 1
  }
}

# NEWEST_PID: the monitor calls this each second. Process ids rise, so they tell what began after a kill.
tj_follow_oom_kills() {
  tj_read_oom_kills
  if [ "$tj_kills" != "$tj_kills_before" ]; then
    tj_kills_before=$tj_kills tj_killed_at=$tj_seconds tj_last_quiet_pid=$1
  fi
  [ "$tj_seconds" = 1 ] || [ "$tj_kills" != "$tj_outlived" ] || return 0
  tj_hides_exit_codes=0
  if tj_is_a_shell "$tj_child"; then
    tj_hides_exit_codes=1
    ! tj_started_another_program || tj_outlived=$tj_kills
  elif tr '\0' '\n' <"/proc/$tj_child/cmdline" | grep -qxE '(.*/)?(ba|da|a|z)?sh'; then # As in `timeout 9h bash -c`.
    tj_hides_exit_codes=1
  fi
  [ $((tj_seconds - tj_killed_at)) -lt $tj_outlived_after_seconds ] || tj_outlived=$tj_kills
  ! kill -0 "$tj_child" 2>/dev/null || true >"$tj_scratch/outlived-$tj_outlived-$tj_hides_exit_codes"
}

# Sets $tj_oom_kills to those that ended the command, and $tj_outlived to the rest.
tj_count_oom_kills() {
  tj_read_oom_kills
  tj_hides_exit_codes=1
  # The monitor has put these two numbers in a file's name, for which even a full disk has room.
  for tj_file in "$tj_scratch"/outlived-*; do
    tj_numbers=${tj_file##*/outlived-}
    [ -e "$tj_file" ] && [ "${tj_numbers%-*}" -ge "$tj_outlived" ] || continue
    tj_outlived=${tj_numbers%-*} tj_hides_exit_codes=${tj_numbers#*-}
  done
  if [ "$tj_code" = 0 ] && { [ "$tj_hides_exit_codes" = 0 ] || [ -e "$tj_python/ended-well" ]; }; then
    tj_outlived=$tj_kills
  fi
  tj_oom_kills=$((tj_kills - tj_outlived))
  [ "$tj_code" != 0 ] || [ $tj_oom_kills = 0 ] || tj_code=137
}
