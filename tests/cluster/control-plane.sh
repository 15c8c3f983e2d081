# shellcheck shell=bash disable=SC2154
# Part of `cluster`, which sets the variables: the private network, the certificates and the control plane.

control_plane() {
  ip netns add "$ns"
  ip -n "$ns" link set lo up
  ip -n "$ns" link add lan type bridge
  ip -n "$ns" link set lan address 02:00:00:00:00:01 up
  for host in 1 3; do ip -n "$ns" addr add "$lan.$host/24" dev lan; done
  ip -n "$ns" addr add 10.96.0.1/32 dev lo   # the `kubernetes` Service, without kube-proxy
  attach "" "$ns-host" 2

  cd "$run" || exit
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=cluster-ca -keyout ca.key -out ca.crt \
    -addext keyUsage=critical,keyCertSign 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=apiserver -keyout api.key -out api.crt \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$lan.1,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /O=system:masters/CN=system -keyout system.key \
    -out system.crt -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE 2>/dev/null
  openssl genrsa -out sa.key 2048 2>/dev/null
  local token; token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  for who in kubeconfig system.conf; do
    local login="token: $token"
    [ $who = system.conf ] && login="client-certificate: $run/system.crt, client-key: $run/system.key"
    cat >$who <<YAML
apiVersion: v1
kind: Config
current-context: local
clusters: [{name: local, cluster: {server: "https://$lan.1:443", certificate-authority: $run/ca.crt}}]
users: [{name: local, user: {$login}}]
contexts: [{name: local, context: {cluster: local, user: local, namespace: default}}]
YAML
  done
  # Every request that is not the cluster's own, one line each: the way to count API calls.
  cat >audit.yaml <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: None, users: [system, "system:apiserver"]}
- {level: Metadata}
YAML
  # Denials are cached for 30 s, as CoreDNS does on most managed clusters.
  cat >Corefile <<CONF
.:53 {
  bind $lan.1
  kubernetes cluster.local in-addr.arpa ip6.arpa {
    kubeconfig $run/system.conf local
    pods insecure
    ttl 30
  }
  cache 30
}
CONF
  sed -e "s/$lan.1/$lan.3/" -e /cache/d Corefile >Corefile.uncached
  local in=(ip netns exec "$ns")
  spawn etcd "${in[@]}" "$bin/etcd" --data-dir "$run/etcd" \
    --experimental-watch-progress-notify-interval 5s
  spawn apiserver "${in[@]}" "$bin/kube-apiserver" --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$lan.1" --secure-port 443 --service-cluster-ip-range 10.96.0.0/16 \
    --tls-cert-file api.crt --tls-private-key-file api.key --client-ca-file ca.crt \
    --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file sa.key \
    --service-account-signing-key-file sa.key --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate system.crt --kubelet-client-key system.key \
    --feature-gates SizeBasedListCostEstimate=false --audit-policy-file audit.yaml --audit-log-path "$run/log/audit.jsonl"
  wait_for "$bin/kubectl" get --raw /readyz
  spawn controllers "${in[@]}" "$bin/kube-controller-manager" --kubeconfig system.conf --leader-elect=false \
    --service-account-private-key-file sa.key --root-ca-file ca.crt --secure-port 0 \
    --kube-api-qps 200 --kube-api-burst 400
  spawn scheduler "${in[@]}" "$bin/kube-scheduler" --kubeconfig system.conf --leader-elect=false --secure-port 0
  spawn coredns "${in[@]}" "$bin/coredns" -conf Corefile
  spawn coredns-uncached "${in[@]}" "$bin/coredns" -conf Corefile.uncached
}
