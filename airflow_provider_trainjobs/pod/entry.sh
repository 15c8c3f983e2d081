#!/bin/sh
# Runs in the user's image:
#   entry.sh gate                          wait for the other nodes, as an init container
#   entry.sh run --ROLE=N WORD... ...      wait for them, then run the N words of this node's role
#
# A framework's script may redefine these hooks. They may call tj_give_up.
#   tj_before_gate      start what other nodes will connect to
#   tj_before_command   TRAINJOB_HOST_<rank>, $TRAINJOB_HOSTFILE and the framework's variables are set by now
#   tj_serve            runs in place of a command, in a subshell, for a role that has none
#   tj_exec WORD...     replaces that subshell with the command
#   tj_interrupt        stops that subshell, $tj_child, without blocking
#   tj_each_second      runs in the background while the command does
#   tj_check_group      prints why this node is not part of one group, if there is evidence of that
#   tj_after_command    the exit code is in $tj_code
# shellcheck source=/dev/null disable=SC2154,SC2034,SC2317,SC2329

tj_config=$TRAINJOB_DIR/config
tj_scratch=$TRAINJOB_DIR/scratch
tj_python=$tj_scratch/python
# The user's PATH may lack the basic tools.
tj_path_suffix=:/usr/bin:/bin
PATH=$PATH$tj_path_suffix
for tj_name in job report gate command signals memory stacks monitor; do . "$tj_config/$tj_name.sh"; done

tj_before_gate() { :; }
tj_before_command() { :; }
tj_exec() { exec $tj_setsid "$@"; }
tj_interrupt() { kill -TERM "$tj_child" 2>/dev/null; }
tj_each_second() { :; }
tj_check_group() { :; }
tj_after_command() { :; }

tj_find_role() {
  TRAINJOB_NODE_RANK=$((TRAINJOB_FIRST_RANK + JOB_COMPLETION_INDEX))
  TRAINJOB_ROLE_INDEX=$TRAINJOB_NODE_RANK
  for tj_entry in $tj_roles; do
    TRAINJOB_ROLE=${tj_entry%:*} tj_count=${tj_entry#*:}
    [ "$TRAINJOB_ROLE_INDEX" -ge "$tj_count" ] || break
    TRAINJOB_ROLE_INDEX=$((TRAINJOB_ROLE_INDEX - tj_count))
  done
  export TRAINJOB_NODE_RANK TRAINJOB_ROLE TRAINJOB_ROLE_INDEX
}

# In a folder of its own, so that no other file of ours can be imported.
tj_install_python_hook() {
  [ -e "$tj_config/sitecustomize.py" ] || return 0
  mkdir -p "$tj_stacks"
  ln -s "$tj_config/sitecustomize.py" "$tj_config"/trainjob_*.py "$tj_python/"
  export PYTHONPATH="$tj_python${PYTHONPATH:+:$PYTHONPATH}"
}

# FROM TO
tj_link_contents() {
  mkdir -p "$2"
  for tj_file in "$1"/* "$1"/.[!.]*; do
    [ ! -e "$tj_file" ] || [ -e "$2/${tj_file##*/}" ] || ln -s "$tj_file" "$2/"
  done
}

# What the image or a volume keeps in a home that this user cannot write to stays within reach.
tj_provide_home() {
  tj_home=${HOME:-/}
  [ "$tj_home" != "$tj_scratch/home" ] || tj_home=/
  [ "$tj_home_is_given" = 0 ] && [ ! -w "$tj_home" ] || return 0
  export HOME="$tj_scratch/home"
  mkdir -p "$HOME"
  for tj_name in .cache .config .local; do
    if [ -w "$tj_home/$tj_name" ]; then
      ln -s "${tj_home%/}/$tj_name" "$HOME/"
    elif [ -d "$tj_home/$tj_name" ]; then
      tj_link_contents "$tj_home/$tj_name" "$HOME/$tj_name"
    fi
  done
  [ "$tj_home" = / ] || tj_link_contents "$tj_home" "$HOME"
}

# The workdir joins the path after the install, so that none of its modules can stand in for one of the installer's.
tj_prepare_project() {
  tj_workdir='' tj_overlay=''
  if [ -e "$tj_config/workdir.sh" ]; then
    . "$tj_config/workdir.sh"
    tj_enter_workdir
  fi
  if [ -e "$tj_config/requirements-$TRAINJOB_ROLE.sh" ]; then
    . "$tj_config/requirements-$TRAINJOB_ROLE.sh"
    . "$tj_config/requirements.sh"
    tj_install_requirements
  fi
  [ -z "$tj_workdir" ] || tj_put_workdir_on_the_path
  [ -z "$tj_overlay" ] || tj_put_startup_on_the_path
}

tj_child='' tj_code='' tj_stopped='' tj_stopped_at='' tj_extra_fields=''
trap tj_stop TERM
tj_trap_signals tj_pass_on
tj_find_role

if [ "$1" = gate ]; then
  tj_gate_as_init_container
  exit
fi
shift
echo trainjob-log/1 # a log that lacks this line has lost its beginning
. "$tj_config/settings-$TRAINJOB_ROLE.sh"
tj_provide_home
tj_prepare_project
. "$tj_config/role-$TRAINJOB_ROLE.sh"
tj_install_python_hook
tj_before_gate
tj_gate
[ -z "$tj_overlay" ] || tj_compare_versions
tj_export
tj_before_command
: >"$tj_scratch/past-gate"
tj_began=$(date +%s.%N)

tj_start_command "$@"
tj_await_command
tj_ended=$(date +%s.%N)
tj_heed_the_kubelet
tj_count_oom_kills
[ -z "$tj_stopped" ] || tj_stop_orphans
tj_require_one_group
tj_after_command
tj_finish "$tj_code"
