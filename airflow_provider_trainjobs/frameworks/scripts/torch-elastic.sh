# shellcheck shell=sh
# torchrun would otherwise guess from the host name whether it hosts the store, and can guess wrong.
tj_before_command() {
  export PET_RDZV_CONF="${PET_RDZV_CONF:+$PET_RDZV_CONF,}is_host=$((TRAINJOB_NODE_RANK == 0))"
}
