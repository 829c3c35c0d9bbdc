#!/bin/sh
# Runs a command that makes user namespaces. Where AppArmor restricts those, deploy/setup.sh has
# installed a launcher whose profile allows them.
launcher=/usr/local/libexec/dynocap-tests/$(id -u)/env
[ ! -x "$launcher" ] || exec "$launcher" "$@"
exec "$@"
