#!/bin/sh
# Stands in for horovodrun, which without hosts puts every rank on the launcher and exits 0.

tj_names_hosts() {
  tj_previous=
  for tj_word; do
    case $tj_word in
      -H* | --host* | -hostfile*) return 0 ;;
      -*) ;;
      # Only an option's value follows an option, so this is the training command.
      *) case $tj_previous in -*) ;; *) return 1 ;; esac ;;
    esac
    tj_previous=$tj_word
  done
  return 1
}

if ! tj_names_hosts "$@"; then
  tj_total=0
  while read -r _ tj_slots; do tj_total=$((tj_total + ${tj_slots#slots=})); done <"$TRAINJOB_HOSTFILE"
  # The user's own -np comes later, and so wins.
  set -- -np "$tj_total" --hostfile "$TRAINJOB_HOSTFILE" "$@"
fi
tj_program=$(PATH=${PATH##*"$TRAINJOB_DIR/scratch/mpi/bin:"} && command -v horovodrun) ||
  { echo "horovodrun: not found in the image" >&2 && exit 127; }
exec "$tj_program" "$@"
