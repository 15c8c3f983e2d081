# shellcheck shell=sh
# Paddle's launcher starts a process for each endpoint that begins with this pod's address, so 10.0.0.1 would also
# take 10.0.0.12's. Such a neighbour gets its first number in octal: the same address, with another beginning.

tj_without_lookalikes() (
  IFS=, tj_list=
  for tj_endpoint in $1; do
    case $tj_endpoint in
      "$TRAINJOB_POD_IP"[0-9]*) tj_endpoint=$(printf '0%o' "${tj_endpoint%%.*}").${tj_endpoint#*.} ;;
    esac
    tj_list=${tj_list:+$tj_list,}$tj_endpoint
  done
  echo "$tj_list"
)

tj_before_command() {
  PADDLE_SERVERS_ENDPOINTS=$(tj_without_lookalikes "$PADDLE_SERVERS_ENDPOINTS")
  PADDLE_TRAINERS_ENDPOINTS=$(tj_without_lookalikes "$PADDLE_TRAINERS_ENDPOINTS")
}
