#!/bin/sh
# What another node's request runs in: this container's own environment and working folder.
#   mpi-session.sh [LINE]                     run a shell line, by default the one that sshd was given
#   mpi-session.sh trainjob:LINE              the same, for the entry script of another node
#   mpi-session.sh trainjob:--stop-ranks      give this pod's ranks SIGTERM
#   mpi-session.sh trainjob:--report-ranks    say which ranks this pod has run
# shellcheck source=/dev/null disable=SC2034,SC2154,SC2317,SC2329

tj_line=${1:-$SSH_ORIGINAL_COMMAND}
tj_scratch=${0%/config/*}/scratch
[ -e "$tj_scratch/mpi/environment" ] || { echo "the node has not finished starting" >&2 && exit 255; }
. "$tj_scratch/mpi/environment"
cd "$PWD" || exit 255
tj_exec() { exec "$@"; }
. "$TRAINJOB_DIR/config/role-$TRAINJOB_ROLE.sh"

case $tj_line in
  trainjob:--*)
    PATH=$PATH:/usr/bin:/bin
    . "$TRAINJOB_DIR/config/signals.sh"
    if [ "$tj_line" = trainjob:--report-ranks ]; then tj_report_ranks; else tj_stop_ranks </dev/null >/dev/null 2>&1 & fi
    exit 0
    ;;
  trainjob:*) tj_line=${tj_line#*:} ;;
  *) : >"$tj_mpi/reached" ;;
esac
# dash would drop variables such as `a.b` again.
if [ -x /bin/bash ]; then tj_exec /bin/bash --norc -c "$tj_line"; fi
tj_exec /bin/sh -c "$tj_line"
