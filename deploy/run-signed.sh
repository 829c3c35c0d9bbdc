#!/bin/sh
# Cargo's runner on macOS. Cargo puts an unsigned daemon in place each time it runs, so the daemon
# can be signed only here, between the build and the test or program that cargo starts.
set -eu

directory=$(dirname "$1")
daemon=${directory%/deps}/dynocapd
[ ! -e "$daemon" ] || "$(dirname "$0")/sign.sh" "$daemon"
exec "$@"
