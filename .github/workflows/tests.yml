name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  # The library reads bytecode and CPython's object layout, so each release of Python needs a run.
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.15"]
        include:
          - python: "3.11"
            pins: numpy==2.0.0 scipy==1.13.0 llvmlite==0.45.0
          - { os: ubuntu-latest, python: "3.12" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
          - { os: ubuntu-latest, python: "3.14" }
    env:
      PYTHONUTF8: "1"
      # The scheduled run draws new programs and examples. Its number repeats the programs.
      FUNCTRANS_SEED: ${{ github.event_name == 'schedule' && format('{0}000', github.run_number) || '' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --editable ".[dev]" ${{ matrix.pins }}
      - run: python -m pytest -q -n auto
