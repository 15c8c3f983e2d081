# shellcheck shell=sh disable=SC2154
# Whether this node trains apart from the others, going by what the Python hook has seen.

# The hook leaves a file group-SIZE-ROUND-RANK for each process that joins a group. A group that has all its ranks here
# spans no other node.
tj_check_group() {
  [ -e "$tj_python/stepped" ] || return 0
  tj_found='no process group'
  for tj_file in "$tj_python"/group-*; do
    [ -e "$tj_file" ] || break
    tj_size=${tj_file##*/group-}
    tj_size=${tj_size%%-*}
    set -- "${tj_file%-*}"-*
    [ $# -ge "$tj_size" ] || [ "$tj_size" -lt "$tj_group_nodes" ] || return 0
    tj_found="a process group of $tj_size, with $# on this node"
  done
  echo "node $TRAINJOB_NODE_RANK stepped an optimizer with $tj_found"
}
