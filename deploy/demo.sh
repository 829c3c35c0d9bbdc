#!/bin/sh
# The main job, on this repository, with the programs in the directory $1 and a home of its own.
set -eu
cd "$(dirname "$0")/.."
PATH=${1:?usage: deploy/demo.sh DIRECTORY_OF_THE_PROGRAMS}:$PATH
DYNOCAP_HOME=$(mktemp -d)
export DYNOCAP_HOME
trap 'dynocap daemon --stop >/dev/null 2>&1; rm -rf "$DYNOCAP_HOME"' EXIT

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show "dynocap clone . demo"
show "dynocap exec demo --no-input -- sh -c 'uname -r; git log -1 --oneline; echo hi >> README.md'"
show "dynocap diff demo"
show "dynocap finish demo --json"
show "git apply --check --stat \"\$DYNOCAP_HOME\"/tasks/*/result/changes.patch"
printf '\nThe patch applies, and this checkout is untouched. "make install" installs the programs.\n'
