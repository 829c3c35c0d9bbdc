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
    # Debian's apt supplies the guest's kernel. The tests make namespaces and mounts.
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
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make ${{ matrix.target }}

  macos:
    # Code from a fork must not run on a machine of ours.
    if: github.event_name == 'push'
    runs-on: [self-hosted, macOS, ARM64]
    timeout-minutes: 90
    env:
      DYNOCAP_DEBIAN_ARCHIVE: ${{ vars.DYNOCAP_DEBIAN_ARCHIVE }}
    steps:
      - uses: actions/checkout@v4
      - run: make test
