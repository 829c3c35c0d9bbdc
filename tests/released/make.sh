#!/bin/sh
# Usage: make.sh PROGRAMS ARCHIVE
# Uses the programs of a release as a user would, and packs what they stored into ARCHIVE for the
# tests in tests/tests/blackbox/released.rs. It needs Linux, GNU tar, xz, curl and Python.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

if [ -z "${RELEASED_ARCHIVE-}" ]; then
    # The path is stored in the task records, so it is the same on every machine.
    root=/tmp/dynocap-released
    mkdir "$root" "$root/user" "$root/harnesses"
    exec env -i RELEASED_ARCHIVE="$(realpath "$2")" PATH="$(realpath "$1"):$root/harnesses:$PATH" \
        HOME="$root/user" DYNOCAP_HOME="$root/home" DYNOCAP_SPARES=0 GIT_CONFIG_NOSYSTEM=1 \
        ${SSL_CERT_FILE:+SSL_CERT_FILE="$SSL_CERT_FILE"} sh "$here/make.sh"
fi

cd "$HOME/.."
root=$PWD
servers=
# shellcheck disable=SC2086
trap '[ -z "$servers" ] || kill $servers; dynocap daemon --stop; chmod -R u+rwX "$root"; rm -rf "$root"' EXIT
git config --global user.name Test
git config --global user.email test@example.com

# Waits for a line that matches a pattern in a file, and prints the part that matches.
await() {
    until grep -o "$1" "$2"; do sleep 0.1; done
}

# The home: tasks of each kind, a runtime of the user's own, and a redefined built-in runtime.
git init -q -b main app
cd app
echo out/ > .gitignore
echo first > notes.txt
echo old > gone.txt
git add . && git commit -q -m Begin
work='echo second >> notes.txt; rm gone.txt; git commit -qam "Add a line"
    mkdir out; echo 1,2 > out/results.csv; echo conversation > ~/history; echo worked'
dynocap runtime prepare --runtime json:1 --with jq
dynocap clone . stopped --runtime json:1 --disk 1
dynocap clone . finished --disk 1
dynocap clone . namespace --backend namespace
for task in stopped finished namespace; do dynocap exec "$task" -- sh -ec "$work"; done
dynocap fork stopped forked
dynocap exec forked -- sh -c 'echo third >> notes.txt'
dynocap finish finished
dynocap runtime prepare --runtime shell:1 --with jq
cd ..

# A run of dynobox, with its recording, evidence file and report, saved on a dashboard.
cp "$here/../src/agent/fake-claude.sh" harnesses/claude
chmod +x harnesses/claude
cp -R "$here/skill" .
mkdir -p evals/.agents/skills
mv skill evals/.agents/skills/notes
python3 -u "$here/model.py" > model.log &
servers=$!
dynobox dashboard --listen 127.0.0.1:0 --email test@example.com > dashboard.log 2>&1 &
servers="$servers $!"
export DYNOBOX_API_URL
code=$(await 'code=.*' dashboard.log)
DYNOBOX_API_URL=$(await 'http://[0-9.:]*' dashboard.log | head -n 1)
browse() { path=$1; shift; curl -sS -b cookies -c cookies "$DYNOBOX_API_URL$path" "$@"; }
browse /sign-in -d "$code"
proof=$(browse /cli-auth | grep -o 'name="proof" value="[^"]*' | head -n 1 | cut -d'"' -f4)
browse /cli-auth -d "proof=$proof" | grep -o 'id="token">[^<]*' | cut -d'>' -f2 | dynobox login
cd evals
# One of the two scenarios fails.
ANTHROPIC_BASE_URL=$(await 'http://.*' ../model.log) ANTHROPIC_API_KEY=not-a-real-key-for-the-fixture \
    DYNOCAP_BACKEND=namespace dynobox run .agents --runtime json:1 --network none --record recordings \
    --evidence evidence --reporter json --save-run > report.ndjson || [ $? = 1 ]
cd ..
# shellcheck disable=SC2086
kill $servers && wait
servers=
dynocap daemon --stop

# Runtime images have hundreds of megabytes, so the tests put images of their own in those places.
tar --create --xz --sparse --xattrs --numeric-owner --file "$RELEASED_ARCHIVE" \
    --exclude 'home/tasks/*/layers/runtime' --exclude '*.sample' \
    app evals home/daemon.lock home/state.db* home/tasks \
    home/cache/runtimes/*/*/runtime.json user/.dynobox/dashboard.db*
