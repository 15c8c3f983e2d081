# shellcheck shell=sh disable=SC2154
# DeepSpeed's launcher reads no variables, so stand-ins at the front of PATH give it its flags.

tj_before_command() {
  mkdir -p "$tj_scratch/launchers"
  for tj_name in deepspeed ds; do
    # shellcheck disable=SC2016
    printf '#!/bin/sh\nexec /bin/sh "$TRAINJOB_DIR/config/deepspeed-launch.sh" %s "$@"\n' $tj_name \
      >"$tj_scratch/launchers/$tj_name"
    chmod +x "$tj_scratch/launchers/$tj_name"
  done
  PATH=$tj_scratch/launchers:$PATH
}
