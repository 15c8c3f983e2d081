#!/bin/sh
# Stands in for Intel's mpirun and mpiexec. Only an option keeps them from replacing each pod's variables
# with the launcher's.

case " $* " in *" -genvall "* | *" -genvnone "* | *" -genvlist "* | *" -genvexcl "*) ;; *) set -- -genvnone "$@" ;; esac
PATH=${PATH##*"$TRAINJOB_DIR/scratch/mpi/bin:"} exec "${0##*/}" "$@"
