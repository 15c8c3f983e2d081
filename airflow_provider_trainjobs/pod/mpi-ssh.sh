# shellcheck shell=sh disable=SC2154
# The ssh transport. One key is both every node's host key and the only key that may log in.

tj_find_program() { (PATH=${PATH##*"$tj_mpi/bin:"}:/usr/bin:/usr/sbin:/usr/local/sbin:/sbin && command -v "$1"); }

tj_remote() { "$(tj_find_program ssh)" -F "$tj_mpi/ssh_config" "$1" "$3"; }

tj_runs_ranks() { sed -n "$((TRAINJOB_NODE_RANK + 1))p" "$tj_config/hostfile" | grep -qv ' slots=0$'; }

tj_check_transport() {
  for tj_name in $(tj_runs_ranks && echo sshd) ssh ssh-keygen; do
    tj_find_program "$tj_name" >/dev/null || tj_give_up setup \
      "the image has no $tj_name. Install OpenSSH's server and client in it, or use transport=\"exec\", which needs neither."
  done
  id -un >/dev/null 2>&1 ||
    tj_give_up setup "ssh needs an entry in /etc/passwd for user $(id -u). Set user_id=$(id -u), which adds one."
  tj_install_key
  cat >"$tj_mpi/ssh_config" <<END
Port $TRAINJOB_MPI_PORT
IdentityFile $tj_mpi/key
IdentitiesOnly yes
BatchMode yes
StrictHostKeyChecking yes
HostKeyAlias trainjob
UserKnownHostsFile $tj_mpi/known_hosts
GlobalKnownHostsFile /dev/null
CheckHostIP no
UpdateHostKeys no
ConnectTimeout 30
LogLevel ERROR
END
}

# A copy, because no mode of a Secret's file suits root, other users and fsGroup alike.
tj_install_key() {
  tj_names='ssh-privatekey id_ed25519 id_ecdsa id_rsa host-key' tj_file=$TRAINJOB_DIR/secret/ssh-privatekey
  for tj_name in $tj_names; do
    [ -e "$tj_file" ] || tj_file=$TRAINJOB_DIR/ssh-key/$tj_name
  done
  [ -e "$tj_file" ] || tj_give_up setup "key_secret holds no private key under any of the names $tj_names."
  # ssh refuses a key with Windows line ends, or without a last one.
  (umask 077 && { tr -d '\r' <"$tj_file" && echo; } >"$tj_mpi/key")
  "$(tj_find_program ssh-keygen)" -y -P '' -f "$tj_mpi/key" >"$tj_mpi/authorized_keys" ||
    tj_give_up setup "${tj_file##*/} in key_secret is not a private key without a passphrase."
  sed 's/^/trainjob /' "$tj_mpi/authorized_keys" >"$tj_mpi/known_hosts"
}

tj_open_transport() {
  tj_runs_ranks || return 0
  # StrictModes is off because an emptyDir is writable by all; the folder inside it is private.
  cat >"$tj_mpi/sshd_config" <<END
Port $TRAINJOB_MPI_PORT
ListenAddress $TRAINJOB_POD_IP
HostKey $tj_mpi/key
AuthorizedKeysFile $tj_mpi/authorized_keys
StrictModes no
PasswordAuthentication no
ChallengeResponseAuthentication no
AllowTcpForwarding no
UseDNS no
PidFile none
ClientAliveInterval 30
ClientAliveCountMax 12
ForceCommand /bin/sh $tj_config/mpi-session.sh
END
  [ "$(id -u)" != 0 ] || { mkdir -p /run/sshd /var/run/sshd && chmod 755 /run/sshd; } 2>/dev/null
  : >"$tj_mpi/sshd.log"
  "$(tj_find_program sshd)" -D -e -f "$tj_mpi/sshd_config" 2>>"$tj_mpi/sshd.log" &
  tj_sshd=$!
  until grep -q 'Server listening' "$tj_mpi/sshd.log"; do
    kill -0 $tj_sshd 2>/dev/null || tj_explain_no_sshd
    tj_nap 0.05
  done
  # Only this node can see why its sshd refuses a login.
  tj_ask "$TRAINJOB_POD_IP" '' true </dev/null || tj_blame_sshd "sshd lets nobody log in" "Set user_id"
}

tj_explain_no_sshd() {
  ! grep -qi 'cannot bind' "$tj_mpi/sshd.log" ||
    tj_blame_sshd "sshd did not start on port $TRAINJOB_MPI_PORT" "Choose another port"
  tj_blame_sshd "sshd did not start" "Set user_id, as sshd needs less for a user other than root"
}

tj_blame_sshd() {
  cat "$tj_mpi/sshd.log" >&2
  tj_give_up setup "$1 ($(grep -v 'Server listening' "$tj_mpi/sshd.log" | head -n 2 | tr -s '\r\n' '  ')). $2, or use transport=\"exec\"."
}

tj_await_launchers_end() { until [ -e "$tj_mpi/launcher-ended" ]; do sleep 1; done; }

# Workers in a Job of their own each get a session that stays open. However the launcher ends, that closes it.
tj_greet() {
  tj_ask "$1" '' true || return
  [ "$tj_several_jobs" = 1 ] || return 0
  tj_line="echo trainjob-held; read -r _; : >'$tj_mpi/launcher-ended'"
  tj_file=$tj_mpi/greetings/lifeline-$1
  [ -p "$tj_file.in" ] || mkfifo "$tj_file.in"
  : >"$tj_file"
  tj_ask "$1" '' "$tj_line" <>"$tj_file.in" >>"$tj_file" &
  until grep -q trainjob-held "$tj_file"; do
    kill -0 $! 2>/dev/null || return
    tj_nap 0.05
  done
}
