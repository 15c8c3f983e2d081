# shellcheck shell=sh disable=SC2154,SC2086
# Installs the job's requirements on top of the image's packages, and holds the command back until all nodes have the same.

tj_overlay=$tj_scratch/requirements

# The command's own Python, if it is one or a script of one.
tj_find_python() {
  tj_line=''
  tj_file=$(command -v "$tj_program") && { read -r tj_line <"$tj_file"; } 2>/dev/null
  tj_line=${tj_line#\#!}
  for tj_interpreter in "$tj_program" "${tj_line%% *}" python3 python; do
    case ${tj_interpreter##*/} in python | python3 | python3.*[0-9t]) ;; *) continue ;; esac
    tj_interpreter=$(command -v "$tj_interpreter") || continue
    ! "$tj_interpreter" -ISc 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null || return 0
  done
  tj_refuse_node no-installer "it has no Python 3.8 or later on its PATH"
}

# KIND MESSAGE. An elastic job goes on without this node, as one that joins late must not end the others' training.
tj_refuse_node() {
  [ "$tj_elastic" = 1 ] && [ "$TRAINJOB_NODE_RANK" != 0 ] || tj_give_up "$1" "$2"
  echo "trainjob: this node stays out of the job: $2" >&2
  printf 'trainjob/1 gave_up=%s spare=1\n%s' "$1" "$2" >"$tj_note_file"
  exit 0
}

# A step that fails leaves its kind and its message in a file. It runs in the background, as only `wait` lets a trap run.
tj_run_step() {
  "$@" &
  tj_step=$!
  while kill -0 $tj_step 2>/dev/null; do wait $tj_step; done
  if [ -s "$tj_overlay/failure" ]; then
    tj_refuse_node "$(head -n 1 "$tj_overlay/failure")" "$(sed 1d "$tj_overlay/failure")"
  fi
  rm "$tj_overlay/done" 2>/dev/null || tj_refuse_node setup "the installation of its requirements broke off"
}

tj_install_requirements() {
  tj_find_python
  tj_run_step "$tj_interpreter" "$tj_config/requirements_install.py" "$tj_overlay" "$tj_gate_seconds"
  # The image's own scripts, such as torchrun, name the image's Python, which finds the new packages this way.
  export PYTHONPATH="$tj_overlay/packages${PYTHONPATH:+:$PYTHONPATH}"
  export PATH="$tj_overlay/venv/bin:$PATH"
}

# This goes ahead of the workdir, which may have a sitecustomize of its own.
tj_put_startup_on_the_path() {
  [ ! -d "$tj_overlay/startup" ] || PYTHONPATH=$tj_overlay/startup:$PYTHONPATH
}

tj_compare_versions() {
  [ "$tj_installing_ranks" != 0 ] || return 0
  # A node that is slow to install gives up first, and can say more.
  set -- "$tj_interpreter" -IS "$tj_config/requirements_versions.py" "$tj_overlay" "$tj_attempt" "$tj_image_id" \
    "$tj_versions_port" $((tj_gate_seconds + 5))
  if [ "$TRAINJOB_NODE_RANK" != 0 ]; then
    tj_run_step "$@" ask
  elif [ "$tj_elastic" = 1 ]; then
    "$@" answer >/dev/null 2>&1 &
  else
    tj_run_step "$@" gather $tj_installing_ranks
  fi
}
