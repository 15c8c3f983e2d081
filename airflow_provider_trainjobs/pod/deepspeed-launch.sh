#!/bin/sh
# deepspeed-launch.sh LAUNCHER ARGUMENT...: runs the real launcher for this node. The user's flags come last, and win.

tj_launcher=$1 tj_stand_ins=$TRAINJOB_DIR/scratch/launchers:
shift
case $PATH in *"$tj_stand_ins"*) PATH=${PATH%%"$tj_stand_ins"*}${PATH#*"$tj_stand_ins"} ;; esac
exec "$tj_launcher" --no_ssh --hostfile "$TRAINJOB_DIR/config/deepspeed-hostfile" --node_rank "$TRAINJOB_NODE_RANK" \
  --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" "$@"
