name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        include:
          # Programs that are built on Debian 12 need only glibc 2.34, as in the guests.
          - {runner: ubuntu-24.04, container: 'rust:1.95-bookworm'}
          - {runner: ubuntu-24.04-arm, container: 'rust:1.95-bookworm'}
          - {runner: macos-15, container: ''}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make package
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: dist/
