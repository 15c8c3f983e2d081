# shellcheck shell=sh disable=SC2154
# The exec transport: kubectl, with the pod's own service account.

tj_kubectl() { HOME=$tj_mpi KUBECONFIG=/dev/null PATH=$tj_scratch/kubectl:$PATH kubectl "$@"; }

tj_remote() { tj_kubectl exec --stdin "$2" --container trainer -- /bin/sh "$tj_config/mpi-session.sh" "$3"; }

tj_check_transport() {
  if [ -e "$tj_scratch/kubectl" ]; then
    tj_kubectl version --client >/dev/null ||
      tj_give_up setup "the kubectl from kubectl_image does not run in this image. Name an image with a static build."
  else
    command -v kubectl >/dev/null || tj_give_up setup "the image has no kubectl. Name one that has in kubectl_image."
  fi
}

# A session ends with the launcher, but also whenever the API server drops it, so only the pod's phase decides.
tj_await_launchers_end() {
  while :; do
    tj_ask '' "$tj_launcher_pod" "[ -e '$tj_scratch/stopping' ] || exec sleep 3600" >/dev/null 2>&1
    sleep 1
    if tj_phase=$(tj_kubectl get pod "$tj_launcher_pod" --ignore-not-found --output 'jsonpath={.status.phase}' 2>/dev/null); then
      case $tj_phase in Succeeded | Failed | '') break ;; esac
    fi
  done
}
