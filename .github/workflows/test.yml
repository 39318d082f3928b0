# This has been checked with actionlint, and has not yet run on GitHub.
name: Test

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
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.12"]
        torch: [torch torchvision]
        include:
          # Colab's torch, NumPy and Plotly.
          - os: ubuntu-latest
            python: "3.11"
            torch: torch==2.11.* torchvision==0.26.*
            older: numpy==2.1.3 plotly==5.24.1
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install
        run: |
          python -m pip install ${{ matrix.torch }} --index-url https://download.pytorch.org/whl/cpu
          python -m pip install -e ".[dev]" ${{ matrix.older }}
      - name: Lint
        if: runner.os == 'Linux' && !matrix.older
        run: ruff check . && ruff format --check . && mypy && lint-imports
      - name: Check the device
        run: odstkit check --out check.json
      - name: Test
        if: ${{ !cancelled() }}
        run: python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: check-${{ matrix.os }}-${{ matrix.python }}
          path: check.json

  oldest:
    name: A quick part, on the oldest versions
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-oldest
