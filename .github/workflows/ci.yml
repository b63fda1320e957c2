name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    container: debian:bookworm
    timeout-minutes: 45
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: .ci/run

  system:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      NNKILN_TESTS_NEED_TOOLS: "1"
      CMAKE_OSX_ARCHITECTURES: arm64;x86_64
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install . pytest
      - run: python -m pytest -q tests/test_this_system.py
