# shellcheck shell=sh disable=SC2154
# Gives this pod its own copy of the job's workdir, as the working directory.

tj_workdir=$tj_scratch/workdir

tj_can_run() {
  "$1" --help >/dev/null 2>&1 </dev/null
  [ $? -lt 126 ]
}

# Reads the archive from its input.
tj_untar() {
  if tj_can_run tar && tj_can_run gzip; then
    gzip -d | tar -x -o -f -
  elif tj_can_run python3; then
    python3 -IS -c 'import sys, tarfile
archive = tarfile.open(fileobj=sys.stdin.buffer, mode="r|gz")
archive.extraction_filter = lambda member, _: member
archive.extractall()'
  else
    echo "the image has neither tar and gzip nor Python 3. Add one of them to it" >&2
    return 1
  fi
}

tj_enter_workdir() {
  tj_error=$({ mkdir "$tj_workdir" && cd "$tj_workdir" && cat "$TRAINJOB_DIR"/archive/part-* | tj_untar; } 2>&1) ||
    tj_give_up setup "the workdir could not be unpacked: $(echo "$tj_error" | tail -n 1)"
  cd "$tj_workdir" && export PWD
}

tj_put_workdir_on_the_path() {
  tj_folders=$tj_workdir
  # A src that is itself a package often has modules such as datasets.py, which would hide the libraries of that name.
  [ ! -d src ] || [ -e src/__init__.py ] || tj_folders=$tj_folders:$tj_workdir/src
  export PYTHONPATH="$tj_folders${PYTHONPATH:+:$PYTHONPATH}"
}
