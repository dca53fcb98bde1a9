# SPDX-License-Identifier: Apache-2.0
# Copy to .github/workflows/ to fail a pull request that makes a kernel slower, hungrier or wrong.
# Both commits are measured in one job, since two hosted runners are rarely the same machine.
name: performance
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04 # or a runner of your own that has a GPU
    timeout-minutes: 60
    defaults:
      run:
        shell: bash # with pipefail, so that tee passes the verdict on
    env:
      # Keep stock in: it shows what the machine did between the two runs.
      SWEEP: gelu softmax --variant optimized,stock
    steps:
      - uses: actions/checkout@v4
        with:
          path: candidate
          fetch-depth: 2

      # The candidate is the pull request merged into its base branch as that is now. So the
      # baseline is the merge's first parent; the event's base.sha may be an older commit.
      - name: Check out the baseline
        run: git -C candidate worktree add --detach ../baseline HEAD^1

      - name: Build both against one PyTorch
        run: |
          make -C candidate PYTHON=.venv/bin/python
          make -C baseline PYTHON="$PWD/candidate/.venv/bin/python"

      - name: Measure
        # Status 1 is a wrong kernel. The comparison reports it, so that a fix for one can pass.
        run: |
          for side in baseline candidate; do
            "$side/build/bin/flbench" run $SWEEP --json "$side.json" || test $? -eq 1
          done

      - name: Compare
        run: |
          candidate/build/bin/flbench compare-runs baseline.json candidate.json \
            --format markdown --top 30 | tee -a "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: runs
          path: "*.json"
