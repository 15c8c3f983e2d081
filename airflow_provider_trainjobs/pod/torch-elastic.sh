# shellcheck shell=sh disable=SC2154,SC2034

tj_before_command() {
  # torchrun would otherwise guess from the host name whether it hosts the store, and can guess wrong.
  export PET_RDZV_CONF="${PET_RDZV_CONF:+$PET_RDZV_CONF,}is_host=$((TRAINJOB_NODE_RANK == 0))"
  export TRAINJOB_ROUND_FILE="$tj_scratch/round"
}

# The Python hook leaves that file in torchrun, and one with -ROUND-NODES after its name in each rank.
tj_after_command() {
  # shellcheck disable=SC2012
  if tj_file=$(ls -t "$TRAINJOB_ROUND_FILE"-* 2>/dev/null | head -n 1) && [ -n "$tj_file" ]; then
    tj_round=${tj_file#"$TRAINJOB_ROUND_FILE"-}
    tj_extra_fields=round=${tj_round%-*}/${tj_round##*-}
  elif [ -e "$TRAINJOB_ROUND_FILE" ] && [ "$TRAINJOB_NODE_RANK" != 0 ] && [ -z "$tj_stopped" ]; then
    # A spare fails when the others finish without it. Kubernetes would answer by stopping those that still write.
    tj_extra_fields=spare=$tj_code tj_code=0
  fi
}
