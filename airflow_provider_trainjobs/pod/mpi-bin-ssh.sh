#!/bin/sh
# Stands in for ssh. A node of this job is reached by the job's transport whatever options are given,
# because horovodrun turns host key checks off. Any other host is left to the image's own ssh.
# shellcheck source=/dev/null disable=SC2034,SC2154

tj_config=$TRAINJOB_DIR/config
tj_scratch=$TRAINJOB_DIR/scratch
. "$tj_config/role-$TRAINJOB_ROLE.sh"

tj_reach_node() {
  tj_host=
  # Options may come before the host and after it.
  while [ $# -gt 0 ]; do
    case $1 in
      -[BbcDEeFIiJLlmOoPpQRSWw]) [ $# -lt 2 ] || shift ;;
      -n) tj_input=/dev/null ;;
      -*) ;;
      *) [ -z "$tj_host" ] || break && tj_host=${1#*@} ;;
    esac
    shift
  done
  while read -r _ tj_address tj_pod; do
    case $tj_host in "") ;; "$tj_address" | "$tj_pod") break ;; esac
  done <"$tj_mpi/hosts"
  [ -n "$tj_address" ] && command -v tj_remote >/dev/null || return 0

  tj_line='' tj_previous=''
  for tj_word; do
    # Hydra's proxies call back by the launcher's host name, which other pods cannot resolve.
    case $tj_previous in
      --control-port) tj_word=$TRAINJOB_POD_IP:${tj_word##*:} ;;
      --upstream-host) tj_word=$TRAINJOB_POD_IP ;;
    esac
    tj_line="$tj_line $tj_word" tj_previous=$tj_word
  done
  [ -z "$tj_input" ] || exec <"$tj_input"
  PATH=$PATH:/usr/bin:/bin
  tj_remote "$tj_address" "$tj_pod" "$tj_line"
  exit
}

tj_input=
tj_reach_node "$@"
PATH=${PATH##*"$tj_mpi/bin:"} exec ssh "$@"
