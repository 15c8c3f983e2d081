# shellcheck shell=sh disable=SC2154
# Whether this node trains apart from the others, going by what the Python hook has seen.

# The hook lists "SIZE ROUND RANK" for each process that joins a group. One that has all its ranks here spans no other node.
tj_check_group() {
  [ -e "$tj_python/stepped" ] || return 0
  : >>"$tj_python/groups"
  sort -u "$tj_python/groups" | cut -d ' ' -f 1,2 | uniq -c | {
    tj_found='no process group'
    while read -r tj_here tj_size _; do
      [ "$tj_here" -ge "$tj_size" ] || [ "$tj_size" -lt "$tj_group_nodes" ] || exit 0
      tj_found="a process group of $tj_size, with $tj_here on this node"
    done
    echo "node $TRAINJOB_NODE_RANK stepped an optimizer with $tj_found"
  }
}
