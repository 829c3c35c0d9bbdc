name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The three steps of .ci/run share little build output, so they run side by side.
  linux:
    strategy:
      fail-fast: false
      matrix:
        target: [lint, check-macos, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests need Debian's packages, and make namespaces and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    env:
      CARGO_INCREMENTAL: 0
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/dynocap-dev
          key: linux-${{ matrix.target }}-${{ hashFiles('Cargo.lock', 'deploy/setup.sh') }}
          restore-keys: linux-${{ matrix.target }}-
      - name: Require KVM
        if: matrix.target == 'test'
        run: test -w /dev/kvm
      - name: Allow user namespaces
        if: matrix.target == 'test'
        # The limit belongs to the runner's kernel, so it also holds in a privileged container.
        run: echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make ${{ matrix.target }}

  # A newcomer's first command, with KVM and Ubuntu's QEMU.
  ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Let the runner's user open KVM
        run: |
          echo 'KERNEL=="kvm", GROUP="kvm", MODE="0666"' | sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload-rules
          sudo udevadm trigger --name-match=kvm
      - run: make demo

  # A hosted Mac cannot start VMs, but it can link, sign and run the unit tests.
  macos-hosted:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make install
      - run: cargo test --locked --workspace --exclude dynocap-guest-agent --lib

  macos:
    # Code from a fork must not run on a machine of ours.
    if: github.event_name == 'push'
    runs-on: [self-hosted, macOS, ARM64]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make test
