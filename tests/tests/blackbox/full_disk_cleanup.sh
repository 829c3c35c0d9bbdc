dynocap=$1
home=$DYNOCAP_HOME
mkdir "$home"
mount -t tmpfs -o size=800m,nr_inodes=500,mode=700 tmpfs "$home"
trap '"$dynocap" daemon --stop' EXIT
mkdir "$home/filler"
fill_bytes() {
    # The log's last page is filled too, so that no line fits in it.
    [ ! -e "$home/daemon.log" ] || truncate -s %4096 "$home/daemon.log"
    cat /dev/zero >>"$home/filler/bytes" 2>/dev/null || true
}
fill_inodes() {
    while mktemp -p "$home/filler" >/dev/null 2>&1; do :; done
}
# Purges a task, and checks that its directory is gone.
purge() {
    before=$(ls "$home/tasks" | wc -l)
    "$dynocap" rm "$@" --purge
    [ "$(ls "$home/tasks" | wc -l)" = $((before - 1)) ]
}
# Prunes a cache of this script's own, since other tests are using the shared one.
prune() {
    "$dynocap" prune --json | grep '"freedBytes":[1-9]'
    [ ! -e "$home/cache/downloads/$1" ]
}

"$dynocap" clone . kept
"$dynocap" exec kept -- sh -c 'echo kept >> log'
for name in a b c d; do
    "$dynocap" fork kept $name
    [ $name = a ] || "$dynocap" finish $name
done
"$dynocap" daemon --stop
shared_cache=$DYNOCAP_CACHE
DYNOCAP_CACHE=$home/cache
mkdir -p "$home/cache/downloads"
touch "$home/cache/downloads.lock"
download() { head -c 100K /dev/zero >"$home/cache/downloads/$1"; }

echo "The daemon is running."
download first
"$dynocap" ls
fill_bytes
purge a --force
download second
fill_bytes
prune first

echo "The daemon has to be started."
"$dynocap" daemon --stop
download third
fill_bytes
prune third
"$dynocap" daemon --stop
fill_bytes
purge b

echo "The home has no reserve, as one of an earlier release has none."
"$dynocap" daemon --stop
rm -rf "$home/reserve" "$home"/state.db-shm
fill_bytes
purge c

echo "No inode is left either, and only dynocapd itself has ever been run here."
"$dynocap" daemon --stop
truncate -s 0 "$home/filler/bytes"
"$dynocap" ls
"$dynocap" daemon --stop
rm "$home/start.lock" "$home/daemon.log"
fill_bytes
fill_inodes
purge d

"$dynocap" daemon --stop
rm -r "$home/filler"
DYNOCAP_CACHE=$shared_cache
[ "$("$dynocap" ls --json | grep -o '"phase"' | wc -l)" = 1 ]
"$dynocap" diff kept
