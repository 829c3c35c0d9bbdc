dynocap=$1
mkdir "$DYNOCAP_HOME"
mount -t tmpfs -o size=800m,mode=700 tmpfs "$DYNOCAP_HOME"
trap '"$dynocap" daemon --stop' EXIT
refused() {
    report=../$1
    if "$dynocap" "$@" 2>"$report"; then echo "$1 worked on a full disk" >&2 && exit 1; fi
}

"$dynocap" clone . t
"$dynocap" exec t -- sh -c 'echo before >> log'
cat /dev/zero >"$DYNOCAP_HOME/filler" || true
refused finish t --json
refused clone . other --json
rm "$DYNOCAP_HOME/filler"

# Now the disk fills under a command.
head -c 20M /dev/zero >"$DYNOCAP_HOME/room"
cat /dev/zero >"$DYNOCAP_HOME/filler" || true
rm "$DYNOCAP_HOME/room"
refused exec t --timeout 0 -- sh -c 'head -c 40M /dev/zero > ~/large'
rm "$DYNOCAP_HOME/filler"

"$dynocap" start t || true
"$dynocap" exec t -- sh -c 'echo after >> log'
"$dynocap" finish t
"$dynocap" diff t
