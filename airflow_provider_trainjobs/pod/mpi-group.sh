# shellcheck shell=sh disable=SC2154
# Whether every training node has run a rank. The launcher asks the others.

# Ranks that are not Python's are seen only here.
tj_each_second() {
  [ -e "$tj_mpi/had-a-rank" ] || ! grep -qsE "$tj_rank_variables" /proc/[0-9]*/environ || : >"$tj_mpi/had-a-rank"
}

# The mark sets these lines apart from whatever the user's login shell prints.
tj_report_ranks() {
  tj_file=$tj_scratch/python/mpi-ranks
  echo
  if [ -e "$tj_file" ] || [ -e "$tj_mpi/had-a-rank" ]; then
    [ ! -s "$tj_file" ] || sed 's/^/trainjob-rank /' "$tj_file"
  elif [ -e "$tj_mpi/reached" ] || [ "$TRAINJOB_NODE_RANK" = 0 ]; then
    echo "trainjob-no-rank-seen $TRAINJOB_NODE_RANK"
  else
    echo "trainjob-never-reached $TRAINJOB_NODE_RANK"
  fi
}

tj_ask_for_ranks() { tj_ask "$2" "$3" --report-ranks 2>/dev/null </dev/null; }

# A daemon goes to every node, with or without ranks. So one that was reached is idle only if all ranks were seen elsewhere.
tj_check_group() {
  [ "$TRAINJOB_NODE_RANK" = 0 ] && [ "$TRAINJOB_NODES" -gt 1 ] && command -v tj_remote >/dev/null || return 0
  # While the command runs, the steps may be those of a preparation, with the launch still to come.
  [ -n "$tj_code" ] || grep -qsv '^1 ' "$tj_python/mpi-ranks" || return 0
  tj_file=$tj_mpi/reports
  : >"$tj_file"
  { ! grep -q '^0 ' "$tj_mpi/hosts" || (tj_report_ranks); tj_for_each_worker tj_ask_for_ranks; } >>"$tj_file"
  tj_evidence=never-reached
  if sed -n 's/^trainjob-rank //p' "$tj_file" | sort -u | cut -d ' ' -f 1 | uniq -c | grep -qE '^ *([0-9]+) \1$'; then
    tj_evidence="$tj_evidence|no-rank-seen"
  fi
  # shellcheck disable=SC2046
  set -- $(grep -E "^trainjob-($tj_evidence) " "$tj_file" | cut -d ' ' -f 2 | sort -n)
  case $# in
    0) ;;
    1) echo "node $1 ran no rank" ;;
    *) echo "node $1 and $(($# - 1)) more ran no rank" ;;
  esac
}
