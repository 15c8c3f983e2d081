#!/bin/sh
# Runs in an init container, and leaves the training container an /etc/passwd in which its user has a name and a home.
set -e
scratch=$TRAINJOB_DIR/scratch
PATH=$PATH:/usr/bin:/bin
user=$(id -u)
name=$(id -un 2>/dev/null) || name=trainjob
home=${HOME:-/}
if [ "$home" = / ] || [ ! -d "$home" ]; then
  home=$scratch/home
  mkdir -p "$home"
fi
{
  grep -sv "^[^:]*:[^:]*:$user:" /etc/passwd || true
  echo "$name:x:$user:$(id -g)::$home:/bin/sh"
} >"$scratch/passwd"
