name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [test, manual]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Clang 14, which stands in for mcc's front end
        if: matrix.target == 'test'
        run: sudo make clang-14
      # Its entries are named by their contents, so an older cache is safe to start from.
      - name: Keep what musabridge compiles
        uses: actions/cache@v4
        with:
          path: ~/.cache/musabridge
          key: musabridge-${{ matrix.target }}-${{ hashFiles('src/**', 'Makefile') }}
          restore-keys: musabridge-${{ matrix.target }}-
      - run: make ${{ matrix.target }}
