name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      latest:
        description: Refresh the pins first, to test the newest releases
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Let bubblewrap run, so that the sandbox tests do not skip
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Refresh the pins
        if: inputs.latest
        run: make pins && git diff requirements
      - name: make test, test-book and test-colab
        run: bash .ci/run TORCH=cpu

  quick:
    if: ${{ !inputs.latest }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: windows-latest
          - os: macos-latest
          - os: ubuntu-latest
            python: "3.12" # the oldest that the package supports
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }} # if it is empty, .python-version is read
      - name: The small start, without torch
        run: python -m pip install -r requirements/labs.txt
      - run: python -m pip install --no-build-isolation --no-deps -e .
      - run: python -m pbtools doctor
      - run: python -m pip install --no-build-isolation -r requirements.txt
      - run: python -m pbtools doctor
      - run: python -m pbtools release --check
      - name: The tests of make test-quick
        run: python -m pytest -n auto --dist loadfile -m "not slow and not book and not colab"
