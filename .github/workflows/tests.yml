name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: ${{ matrix.script }}, Python ${{ matrix.python }}, ${{ matrix.cc }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { script: run, python: "3.11", cc: gcc }
          - { script: oldest, python: "3.11", cc: gcc }
          - { script: sanitize, python: "3.11", cc: gcc }
          - { script: wheel, python: "3.15", cc: clang }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/${{ matrix.script }}
        env:
          CC: ${{ matrix.cc }}

  other-platforms:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -e ".[test]"
      - run: pytest
