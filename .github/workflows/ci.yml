name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # .ci/run needs root on Debian.
    container:
      image: python:3.11-bookworm
      # The tests keep their files in memory where there is room.
      options: --tmpfs /dev/shm:exec,size=4g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The release check installs the last release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
