# shellcheck shell=bash disable=SC2154
# Part of `cluster`, which sets the variables: a node, with its own namespaces, cgroups, containerd and kubelet.

add_node() { # NUMBER TOTAL
  local i=$1 node=$ns-n$1 dir=$run/node-$1
  mkdir -p "$dir/cni" "$dir/var"
  ip netns add "$node"
  ip -n "$node" link set lo up
  attach "$node" eth0 $((10 + i))
  ip netns exec "$node" sysctl -qw net.ipv4.ip_forward=1
  ip -n "$node" route add 10.96.0.1 via "$lan.1"
  ip -n "$ns" route add "10.244.$i.0/24" via "$lan.$((10 + i))"
  for j in $(seq "$2"); do [ "$j" = "$i" ] || ip -n "$node" route add "10.244.$j.0/24" via "$lan.$((10 + j))"; done
  cat >"$dir/cni/10-pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$i.0/24"}}]}
JSON
  cat >"$dir/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$dir/cni"
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/opt"
TOML
  : >"$dir/resolv.conf"
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $run/ca.crt}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$lan.1]
clusterDomain: cluster.local
resolvConf: $dir/resolv.conf
cgroupDriver: cgroupfs
maxPods: 110
kubeAPIQPS: 200
kubeAPIBurst: 400
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%}
YAML
  spawn "node-$i" "$self" _enter "$i"
}

# Each node gets a cgroup below the caller's own, so the caller's limits still hold for it.
enter_node() {
  local hierarchy path group
  while IFS=: read -r _ hierarchy path; do
    hierarchy=${hierarchy#name=}
    [ -d /sys/fs/cgroup/unified ] && hierarchy=${hierarchy:-unified}
    group=/sys/fs/cgroup/$hierarchy$path/$ns-n$1
    mkdir -p "$group"
    [ "$hierarchy" = cpuset ] && for f in cpus mems; do cat "$group/../cpuset.$f" >"$group/cpuset.$f"; done
    echo $$ >"$group/cgroup.procs"
    echo "$group" >>"$run/node-$1/cgroups"
  done < <(cat /proc/self/cgroup)
  exec nsenter --net="/run/netns/$ns-n$1" unshare --mount --uts --ipc --cgroup --pid --fork --kill-child \
    --mount-proc "$self" _node "$1"
}

run_node() {
  local dir=$run/node-$1 hierarchy
  hostname "node-$1"
  umount -R -l /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ hierarchy _; do
    [ -n "$hierarchy" ] || continue
    mkdir "/sys/fs/cgroup/${hierarchy#name=}"
    mount -t cgroup -o "${hierarchy/#name=/none,name=}" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
  done </proc/self/cgroup
  # The kubelet sets these for the whole machine, so it gets private copies to write to.
  for d in kernel vm; do mount --bind -o ro /proc/sys/$d /proc/sys/$d; done
  for f in kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes} vm/overcommit_memory vm/panic_on_oom; do
    [ -e "/proc/sys/$f" ] || continue
    cat "/proc/sys/$f" >"$dir/${f##*/}"
    mount --bind "$dir/${f##*/}" "/proc/sys/$f"
  done
  mount -t tmpfs tmpfs /run
  for d in lib log; do mkdir -p "$dir/var/$d"; mount --bind "$dir/var/$d" /var/$d; done
  mount --make-rshared /
  containerd --config "$dir/containerd.toml" &
  wait_for ctr version
  # A kubelet that ends is started again, as systemd would.
  while :; do
    "$bin/kubelet" --config "$dir/kubelet.yaml" --kubeconfig "$run/system.conf" --node-ip "$lan.$((10 + $1))" &
    echo $! >"$dir/kubelet.pid"
    wait $! || true
    sleep 1
  done
}
