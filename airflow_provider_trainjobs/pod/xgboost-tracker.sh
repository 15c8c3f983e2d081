# shellcheck shell=sh disable=SC2154
# Runs XGBoost's tracker on node 0, from before the first command starts until the last has ended.

tj_tracker() { "$TRAINJOB_PYTHON" "$tj_config/xgboost_tracker.py" "$@"; }

tj_before_command() {
  command -v "$TRAINJOB_PYTHON" >/dev/null ||
    tj_give_up setup "XGBoost's tracker needs $TRAINJOB_PYTHON, which this image lacks. Begin the command with its Python"
  # The tracker gives out ranks by sorting these as text.
  if [ "$DMLC_TASK_ID" = "$TRAINJOB_NODE_RANK" ]; then
    tj_last=$((DMLC_NUM_WORKER - 1))
    DMLC_TASK_ID=$(printf "%0${#tj_last}d" "$DMLC_TASK_ID")
  fi
  if [ "$TRAINJOB_NODE_RANK" = 0 ]; then
    tj_tracker serve "$tj_scratch/tracker-started" &
    tj_tracker_pid=$!
    until [ -e "$tj_scratch/tracker-started" ]; do
      kill -0 $tj_tracker_pid 2>/dev/null || tj_give_up setup \
        "XGBoost's tracker did not start: $TRAINJOB_PYTHON needs xgboost 2.1 or later, and port $DMLC_TRACKER_PORT free"
      tj_nap 0.1
    done
  else
    # In the background, so that a signal is handled at once.
    tj_tracker await "$tj_gate_seconds" &
    wait $! || tj_give_up gate "gave up after $tj_gate_seconds s of waiting for XGBoost's tracker on node 0"
  fi
}

tj_after_command() {
  [ "$tj_code$tj_stopped" = 0 ] || return 0
  tj_tracker leave
  [ "$TRAINJOB_NODE_RANK" != 0 ] || wait "$tj_tracker_pid"
}
