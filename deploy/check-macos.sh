#!/bin/sh
# Runs clippy on the host's crates and their tests for Apple silicon, from Linux. It links nothing.
# Arguments replace the choice of packages: `deploy/check-macos.sh -p dynocap-vz`.
set -eu
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- --workspace --exclude dynocap-guest-agent
if [ "$(uname -s)" = Darwin ]; then
    exec cargo clippy "$@" --all-targets -- -D warnings
fi

. deploy/cross-toolchain.sh
# Build scripts must succeed in compiling their C, but only a linker would read the result.
export CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true
# Likewise, any file will do for the agent that the daemon embeds.
export DYNOCAP_AGENT_BINARY="$toolchain/complete"
exec cargo clippy --locked -Zbuild-std --target aarch64-apple-darwin --target-dir "$dev_cache/darwin" \
    "$@" --all-targets -- -D warnings
