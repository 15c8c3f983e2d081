#!/bin/sh
# Runs in an init container, and leaves a file for the training container:
#   mpi-init.sh passwd     /etc/passwd with an entry by which this user can log in
#   mpi-init.sh kubectl    this image's kubectl
set -e
scratch=$TRAINJOB_DIR/scratch

case $1 in
  passwd)
    user=$(id -u)
    name=$(id -un 2>/dev/null) || name=trainjob
    home=${HOME:-/}
    [ -d "$home" ] || home=/
    {
      grep -v "^[^:]*:[^:]*:$user:" /etc/passwd || true
      echo "$name:x:$user:$(id -g)::$home:/bin/sh"
    } >"$scratch/passwd"
    ;;
  kubectl)
    program=$(command -v kubectl) || { echo "trainjob: kubectl_image has no kubectl on its PATH" >&2 && exit 1; }
    mkdir -p "$scratch/kubectl"
    cp "$program" "$scratch/kubectl/kubectl"
    chmod 755 "$scratch/kubectl" "$scratch/kubectl/kubectl"
    ;;
esac
