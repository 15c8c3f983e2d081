# shellcheck shell=sh disable=SC2154
# Has the libraries on top of PyTorch form one group with no flag. The entry script reads this before the gate.

# A container may be handed accelerators that its pod never asked for.
tj_has_only_cpus() {
  [ "$tj_may_use_cpus" = 1 ] && [ -d /proc/self ] || return
  for tj_file in /dev/nvidia[0-9]* /dev/dxg /dev/kfd /dev/dri/render* /dev/accel* /dev/neuron* /dev/davinci*; do
    [ ! -e "$tj_file" ] || return
  done
}

# On CPUs, Accelerate and Hugging Face's Trainer ignore the other processes unless they are told this.
! tj_has_only_cpus || export ACCELERATE_USE_CPU="${ACCELERATE_USE_CPU-true}"

# Some launchers read no variables, so stand-ins at the front of PATH give them their flags. A script may test whether
# Accelerate is installed, so it gets a stand-in only if it is, or if the command launches it.
for tj_entry in $tj_stand_ins; do
  tj_name=${tj_entry%:*}
  [ "$tj_name" != accelerate ] || command -v accelerate >/dev/null || case $* in *"accelerate launch"*) ;; *) continue ;; esac
  [ -d "$tj_scratch/launchers" ] || { mkdir "$tj_scratch/launchers" && PATH=$tj_scratch/launchers:$PATH; }
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nexec /bin/sh "$TRAINJOB_DIR/config/%s" %s "$@"\n' "${tj_entry#*:}" "$tj_name" >"$tj_scratch/launchers/$tj_name"
  chmod +x "$tj_scratch/launchers/$tj_name"
done
