# Soaks each runner every night.
name: GPU soak
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

jobs:
  soak:
    strategy:
      fail-fast: false
      matrix:
        runner: [gpu-1, gpu-2] # a label of each machine's own
    runs-on: [self-hosted, "${{ matrix.runner }}"]
    timeout-minutes: 90
    steps:
      - uses: OWNER/pytest-gpuaccept@main # your copy of this repository
        with:
          minutes: 60
          artifact-name: certificate-${{ matrix.runner }}
          textfile-directory: /var/lib/node_exporter/textfile_collector
