# shellcheck shell=sh disable=SC2154,SC2034
# Learns every node's address: from the annotation that the watcher writes, or from DNS, whichever is first.
# The annotation is immune to cached denials; DNS works with nobody watching.

tj_dns_settle_seconds=0 tj_patience=''

tj_nap() { sleep "$1" 2>/dev/null || sleep 1; }

# Prints a node's address, or nothing. nslookup's exit code and output differ from image to image.
tj_resolve() {
  set -- "$1$tj_domain"
  if command -v getent >/dev/null; then
    getent ahosts "$1" | { read -r tj_first _ && echo "$tj_first"; }
  elif command -v python3 >/dev/null; then
    python3 -ISc 'import socket, sys; print(socket.getaddrinfo(sys.argv[1], None)[0][4][0])' "$1"
  else
    # BusyBox prints the address before it needs the right to ping.
    ping -c 1 -W 1 "$1" | { IFS='()' read -r _ tj_first _ && echo "$tj_first"; }
  fi 2>/dev/null </dev/null
}

# An absolute name costs one query, and no wildcard in another search domain can answer for it.
tj_find_domain() {
  tj_domain=
  [ -r /etc/resolv.conf ] || return 0
  while read -r tj_key tj_first _; do
    case "$tj_key $tj_first" in "search "*.svc.*) tj_domain=.${tj_first%.}. ;; esac
  done </etc/resolv.conf
}

tj_ask_dns() {
  # After a suspension, caches may still hold the addresses of the earlier pods.
  [ ! -e "$tj_config/resumed" ] || sleep 35
  [ "$tj_nodes" -le 16 ] || sleep 20
  tj_found='' tj_rank=0 tj_tries=0
  while read -r tj_name _ && [ $tj_rank -lt "$tj_needed" ]; do
    until tj_address=$(tj_resolve "$tj_name") && [ -n "$tj_address" ] &&
      { [ $tj_rank != "$TRAINJOB_NODE_RANK" ] || [ "$tj_address" = "$TRAINJOB_POD_IP" ]; }; do
      tj_tries=$((tj_tries + 1))
      if [ $tj_tries -lt 40 ]; then tj_nap 0.1; else sleep 1; fi
    done
    tj_found="$tj_found $tj_address" tj_rank=$((tj_rank + 1))
  done <"$tj_config/hostfile"
  [ "$tj_dns_settle_seconds" = 0 ] || sleep "$tj_dns_settle_seconds"
  echo "$tj_found" >"$tj_scratch/resolved"
}

tj_read_peers() {
  tj_peers=
  read -r tj_peers <"$TRAINJOB_DIR/peers/addresses"
  [ -z "$tj_peers" ] || return 0
  # read fails on a line that is still being written.
  [ -e "$tj_scratch/resolved" ] && read -r tj_peers <"$tj_scratch/resolved"
}

tj_name_the_missing() {
  tj_missing='' tj_rank=0 tj_count=0
  while read -r tj_name _ && [ $tj_rank -lt "$tj_needed" ] && [ $tj_count -lt 5 ]; do
    if [ $tj_rank != "$TRAINJOB_NODE_RANK" ] && [ -z "$(tj_resolve "$tj_name")" ]; then
      tj_missing="$tj_missing${tj_missing:+, }node $tj_rank ($tj_name)" tj_count=$((tj_count + 1))
    fi
    tj_rank=$((tj_rank + 1))
  done <"$tj_config/hostfile"
  tj_give_up gate "gave up after $tj_gate_seconds s of waiting for ${tj_missing:-Airflow to introduce the nodes}"
}

tj_start_timer() {
  sleep $((tj_gate_seconds + tj_dns_settle_seconds)) &
  tj_timer=$!
}

# A watcher renews the annotation for as long as its own clock runs. The gate's is for when there is no watcher.
tj_time_is_up() {
  tj_renewed=$(cat "$TRAINJOB_DIR/peers/patience" 2>/dev/null)
  [ "$tj_renewed" != "$tj_patience" ] || tj_name_the_missing
  tj_patience=$tj_renewed
  tj_start_timer
}

tj_gate() {
  tj_find_domain
  if [ "$tj_nodes$tj_use_dns" = 11 ]; then
    tj_peers=$TRAINJOB_POD_IP
  elif ! tj_read_peers; then
    tj_start_timer
    tj_resolver=
    if [ "$tj_use_dns" = 1 ]; then
      tj_ask_dns &
      tj_resolver=$!
    fi
    until tj_read_peers; do
      kill -0 $tj_timer 2>/dev/null || tj_time_is_up
      tj_nap "$tj_poll_seconds"
    done
    # shellcheck disable=SC2086
    { kill -KILL $tj_timer $tj_resolver && wait $tj_timer $tj_resolver; } 2>/dev/null
  fi
  case $tj_peers in *[!0-9a-fA-F.:\ ]*) tj_give_up setup "the list of peers holds something other than addresses" ;; esac
  tj_rank=0
  for tj_address in $tj_peers; do
    eval "TRAINJOB_HOST_$tj_rank=\$tj_address"
    read -r _ tj_slots
    [ "$tj_slots" = slots=0 ] || echo "$tj_address $tj_slots"
    tj_rank=$((tj_rank + 1))
  done <"$tj_config/hostfile" >"$TRAINJOB_HOSTFILE"
  export TRAINJOB_LEADER_ADDR="$TRAINJOB_HOST_0"
}

# The training container gets the leader's address from the same annotations as the peers' file.
# Without them it gets only a name, so DNS counts only when any denial that it has cached has expired.
tj_gate_as_init_container() {
  tj_dns_settle_seconds=35
  tj_gate
}
