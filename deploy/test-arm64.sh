#!/bin/sh
# Boots the arm64 kernel and agent under QEMU, on a Debian host of any architecture.
set -eu
cd "$(dirname "$0")/.."
. deploy/cross-toolchain.sh
work=$dev_cache/arm64

# Debian's arm64 packages, through package lists of our own, so that the system's stay as they are.
if [ ! -e "$work/root.tar" ]; then
    rm -rf "$work/apt" "$work/root" "$work/musl"
    mkdir -p "$work/apt/lists/partial"
    (
        cd "$work/apt"
        printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt.conf
        set -- -qq -c apt.conf -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
            -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Dir::State::status=/dev/null
        apt-get "$@" update
        apt-get "$@" download musl-dev
        dpkg-deb --extract musl-dev_*.deb ../musl
        rm musl-dev_*.deb
        # A shell and its tools, and mke2fs with its libraries.
        apt-get "$@" download busybox-static e2fsprogs libblkid1 libc6 libcom-err2 libext2fs2 libuuid1
        for package in *.deb; do dpkg-deb --extract "$package" ../root; done
    )
    mkdir -p "$work/root/proc" "$work/root/sys" "$work/root/dev"
    [ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"
    tar -C "$work/root" -cf "$work/root.new" .
    mv "$work/root.new" "$work/root.tar"
    rm -rf "$work/apt" "$work/root"
fi

# The agent as a Mac builds it: for musl, linked by rust-lld. There rustup supplies the libraries.
# Here Debian's musl stands in, and a linker script for the unwinder, which only backtraces call.
target=aarch64-unknown-linux-musl
musl=$work/musl/usr/lib/aarch64-linux-musl
printf 'PROVIDE(_Unwind_%s = abort);\n' Backtrace GetIP >"$musl/libunwind.a"
lld=$(ls "$(PATH=$host_path rustc --print sysroot)"/lib/rustlib/*/bin/rust-lld)
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-Crelocation-model=static -Clinker=$lld \
    -Clink-self-contained=no -Lnative=$musl -Clink-arg=$musl/crt1.o" \
    cargo build --locked -Zbuild-std=std,panic_abort -Zbuild-std-features= --profile agent \
    --config 'profile.agent.panic="abort"' --package dynocap-guest-agent \
    --target $target --target-dir "$work"

PATH=$host_path
unset RUSTC_BOOTSTRAP
export DYNOCAP_AGENT_BINARY="$work/$target/agent/dynocap-guest-agent"
for transport in serial vsock; do
    DYNOCAP_QEMU_TRANSPORT=$transport \
        cargo run --locked --example boot_arm64 -- "$DYNOCAP_CACHE" "$work/root.tar"
done
