#!/bin/sh
# accelerate-launch.sh PROGRAM ARGUMENT...: gives `accelerate launch` the job's size. The user's flags and config file win.

tj_program=$1 tj_stand_ins=$TRAINJOB_DIR/scratch/launchers:
shift
case $PATH in *"$tj_stand_ins"*) PATH=${PATH%%"$tj_stand_ins"*}${PATH#*"$tj_stand_ins"} ;; esac
[ "$1" = launch ] || exec "$tj_program" "$@"
shift

tj_config_file=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/accelerate/default_config.yaml
tj_mode=--multi_gpu tj_previous=''
for tj_word; do
  case $tj_previous in --config[_-]file) tj_config_file=$tj_word ;; esac
  case $tj_word in
    --config[_-]file=*) tj_config_file=${tj_word#*=} ;;
    --cpu | --tpu | --multi[_-]gpu | --use[_-]deepspeed | --use[_-]fsdp | --use[_-]megatron[_-]lm) tj_mode='' ;;
    --num[_-]processes*) [ "$PET_NNODES" != 1 ] || exec "$tj_program" launch "$@" ;;
    -*) ;;
    # What follows the script is the script's.
    *.py) break ;;
    *) case $tj_previous in -m | --module | --no[_-]python | *=* | [!-]* | '') break ;; esac ;;
  esac
  tj_previous=$tj_word
done

# KEY VALUE: prints the flag, unless the config file has a value for it.
tj_flag() {
  PATH=$PATH:/usr/bin:/bin grep -sE "^ *\"?$1\"?: *[^ ]" "$tj_config_file" |
    PATH=$PATH:/usr/bin:/bin grep -qvE ": *(null|''|\"\")" || echo "--$1=$2"
}

if [ -e "$tj_config_file" ]; then
  # The file says how to launch. For one machine, torchrun still learns of the others from its own variables.
  tj_flags=''
else
  # This mode runs torchrun, which serves CPUs as well.
  tj_flags="$tj_mode --num_machines=$PET_NNODES --num_processes=$((PET_NNODES * PET_NPROC_PER_NODE))"
fi
tj_flags="$tj_flags $(
  tj_flag machine_rank "$PET_NODE_RANK"
  tj_flag main_process_ip "$MASTER_ADDR"
  tj_flag main_process_port "$MASTER_PORT"
  tj_flag deepspeed_multinode_launcher standard
)"
# shellcheck disable=SC2086
exec "$tj_program" launch $tj_flags "$@"
