#!/bin/sh
# Runs in an init container, and leaves this image's kubectl for the training container.
set -e
folder=$TRAINJOB_DIR/scratch/kubectl

program=$(command -v kubectl) || { echo "trainjob: kubectl_image has no kubectl on its PATH" >&2 && exit 1; }
mkdir -p "$folder"
cp "$program" "$folder/kubectl"
chmod 755 "$folder" "$folder/kubectl"
