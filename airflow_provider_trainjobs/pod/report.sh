# shellcheck shell=sh disable=SC2154
# Tells the watcher how this node ended, through the termination message, which judge/termination_message.py reads,
# and through marks in the log, which lifecycle/logs/lines.py takes out.

tj_note_file=${TRAINJOB_NOTE_FILE:-/dev/termination-log}

# KIND MESSAGE: KIND is gate (a node is missing), setup (the image lacks something) or group (the nodes trained apart).
tj_give_up() {
  echo "trainjob: $2" >&2
  printf 'trainjob/1 gave_up=%s\n%s' "$1" "$2" >"$tj_note_file"
  exit 1
}

tj_result_in_hex() { [ "$tj_size" -lt 0 ] || od -An -v -tx1 "$TRAINJOB_RESULT_FILE" | tr -d ' \n'; }

tj_finish() {
  tj_code=$1 tj_size=-1
  # Saving a checkpoint and exiting 0 is not finishing, and torchrun's 1 is not a crash.
  [ -z "$tj_stopped" ] || tj_code=143
  if [ -f "$TRAINJOB_RESULT_FILE" ] && { [ "$TRAINJOB_NODE_RANK" = 0 ] || [ "$tj_elastic" = 1 ]; }; then
    tj_size=$(($(wc -c <"$TRAINJOB_RESULT_FILE")))
  fi
  # A preStop hook that is not a command leaves no room for ours.
  [ "$tj_sees_stops" = 1 ] || tj_stopped=${tj_stopped:-unknown}
  tj_note="trainjob/1 began=$tj_began ended=$tj_ended stopped=$tj_stopped stopped_at=$tj_stopped_at"
  tj_note="$tj_note oom_kills=${tj_oom_kills:-0} outlived_oom_kills=$tj_outlived result=$tj_size"
  tj_note="$tj_note${tj_extra_fields:+ $tj_extra_fields}"
  [ "$tj_code" = 0 ] || tj_note="$tj_note stacks=1"
  {
    echo "$tj_note"
    if [ "$tj_code" != 0 ]; then
      tj_print_last_stacks
    elif [ "$tj_size" -ge 0 ] && [ "$tj_size" -le 1500 ]; then
      cat "$TRAINJOB_RESULT_FILE"
    fi
  } >"$tj_note_file"
  # A termination message is small, and smaller still when the pod has many containers.
  if [ "$tj_size" -gt 500 ] && [ "$tj_size" -le "$tj_max_result_bytes" ]; then
    printf 'trainjob-result/1 %s\n' "$(tj_result_in_hex)"
  fi
  # Not after a long line, which the runtime stores in parts: a line on the other stream could land between them.
  if [ "$tj_code:$tj_stopped:$tj_elastic" = 0::0 ] && [ "$tj_size" -le 1500 ]; then
    tj_note="$tj_note hex=$(tj_result_in_hex 2>/dev/null)"
    echo "trainjob-end/1 $tj_attempt/$TRAINJOB_NODE_RANK out $tj_note"
    echo "trainjob-end/1 $tj_attempt/$TRAINJOB_NODE_RANK err $tj_note" >&2
  fi
  exit "$tj_code"
}
