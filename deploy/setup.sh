#!/bin/sh
# Installs what is missing: for building and running, or with `test`, for the tests and benchmarks.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev

# The examples' recordings were made with this version: after a change, run `make example-recordings`.
claude_code=@anthropic-ai/claude-code@2.1.358

has() { command -v "$1" >/dev/null 2>&1; }

# Installs those of the Debian packages that are not installed.
debian() {
    if ! has apt-get; then
        echo "Without apt, install the equivalents of: $*" >&2
        return
    fi
    missing=
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing$missing" >&2
    # An unrelated source that is unreachable must not stop the install.
    $sudo apt-get update -qq || true
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
}

# Installs a server for the tests to start on loopback, and does not leave it running as a service.
debian_server() {
    debian "$1"
    [ -z "${missing-}" ] || [ ! -d /run/systemd/system ] || $sudo systemctl disable --now "$2"
}

# Installs npm packages into a directory of their own, unless it holds exactly these.
npm_packages() {
    directory=$dev_cache/$1
    shift
    [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ] || return 0
    has npm || debian nodejs npm
    mkdir -p "$directory"
    npm install --prefix "$directory" --no-audit --no-fund --no-package-lock --loglevel=error "$@"
    echo "$*" > "$directory/installed"
}

# The same for programs from conda-forge.
conda_packages() {
    directory=$dev_cache/$1
    shift
    [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ] || return 0
    has micromamba || { echo "Install micromamba, which the tests need for: $*" >&2; exit 1; }
    rm -rf "$directory"
    micromamba create --yes --quiet --prefix "$directory" --channel conda-forge "$@"
    echo "$*" > "$directory/installed"
}

# The same for Python packages, in a virtual environment.
pip_packages() {
    directory=$dev_cache/$1
    shift
    [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ] || return 0
    debian python3-venv
    python3 -m venv --clear "$directory"
    "$directory/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" > "$directory/installed"
}

# What the example clients list as their needs, and what checks them and the MCP server.
for_clients() {
    # shellcheck disable=SC2046
    npm_packages clients @modelcontextprotocol/client@2.6.0 \
        $(sed -n 's/^ *"\(.*\)": "\([0-9][0-9.]*\)",*$/\1@\2/p' examples/typescript/package.json)
    # shellcheck disable=SC2046
    pip_packages python $(grep -v '^#' examples/python/requirements.txt) mypy==2.5.0 ruff==0.17.8 \
        types-grpcio==1.85.0.20261028 types-grpcio-status==1.0.0.20260408 \
        types-protobuf==7.37.0.20261218
}

for_model() {
    conda_packages llama 'llama.cpp=9222=cpu*'
    pip_packages model-tools gguf==0.19.0 huggingface_hub==2.8.0
    [ -e "$directory/model.gguf" ] || "$directory/bin/python" tests/model/download.py "$directory/model.gguf"
}

for_running() {
    case $(uname -m) in
        x86_64) qemu=qemu-system-x86 ;;
        *) qemu=qemu-system-arm ;;
    esac
    [ "$(uname -s)" = Darwin ] || debian build-essential ca-certificates curl git bubblewrap "$qemu"
    has cargo || curl --proto =https -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
    # A Mac builds the guest agent for Linux.
    [ "$(uname -s)" != Darwin ] || rustup target add "$(uname -m | sed s/arm64/aarch64/)-unknown-linux-musl"
}

for_testing() {
    mkdir -p "$dev_cache"
    debian erofs-utils git-crypt git-lfs
    debian chromium chromium-driver fonts-dejavu-core
    # The import tests make reftable repositories, which came with Git 2.45.
    git --version | awk -F'[ .]' '{ exit !($3 * 100 + $4 >= 245) }' ||
        micromamba create --yes --quiet --prefix "$dev_cache/git" --channel conda-forge 'git>=2.45' ||
        { echo "The tests need Git 2.45 or later. Install it, or micromamba." >&2; exit 1; }
    [ "$(uname -s)" != Linux ] || [ -x "$dev_cache/tools/bin/vhost-device-vsock" ] ||
        cargo install --locked --debug --root "$dev_cache/tools" vhost-device-vsock@0.3.0
    debian_server openssh-server ssh
    npm_packages harnesses "$claude_code" @openai/codex@0.177.3 \
        opencode-ai@1.19.5 @earendil-works/pi-coding-agent@1.10.0
    npm_packages opencode2 @opencode/cli@2.2.5
    npm_packages js-tools typescript@7.1.2 oxlint@1.99.0 @types/node@22.20.8
    conda_packages grpc-tools buf=1.66.0 grpcurl=1.9.3
    for_clients
    debian_server docker-registry docker-registry
    debian_server nats-server nats-server
    debian iproute2 slirp4netns
    conda_packages actionlint actionlint=1.7.12
    conda_packages machete cargo-machete=0.9.1
}

case ${1-} in
    test) for_testing ;;
    model) for_model ;;
    demo) npm_packages demo-harness "$claude_code" ;;
    arm64) debian qemu-system-arm ;;
    *) for_running ;;
esac
