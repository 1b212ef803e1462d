name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the test of the upgrade runs an earlier commit
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - name: Keep the cluster's compiled programs
        uses: actions/cache@v4
        with:
          # conda's links point into the folder that they were installed in, which is the same each time.
          path: ~/.cache/muster/programs
          key: programs-${{ runner.arch }}-${{ hashFiles('e2e/cluster/programs.py', 'e2e/cluster/operators.py') }}
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-logs
          path: ~/.cache/muster/runs/*/logs
          include-hidden-files: true

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make image BUILDER=docker IMAGE=muster:ci
      - name: Run both commands as the chart confines them
        run: |
          confined=(docker run --rm --read-only --tmpfs /tmp --cap-drop ALL --network none muster:ci)
          "${confined[@]}" muster plan --sample
          "${confined[@]}" muster-webhooks --help

  kind:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - uses: helm/kind-action@v1
        with:
          version: v0.31.0
          install_only: true
      - run: make e2e-kind
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kind-logs
          path: ~/.cache/muster/runs/*/logs
          include-hidden-files: true
