# SPDX-License-Identifier: Apache-2.0
# Copy to .github/workflows/ in your own repository, to fail a pull request that makes a kernel
# slower, hungrier or wrong. Both commits are measured in one job, since two hosted runners are
# rarely the same machine.
name: performance
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04 # or a runner of your own that has a GPU
    timeout-minutes: 90
    defaults:
      run:
        shell: bash # with pipefail, so that tee passes the verdict on
    env:
      # Your file that calls flbench.define_benchmark, and the benchmarks in it with any flags of
      # `flbench run`. Keep stock among the variants: it shows what the machine did between runs.
      PLUGIN: bench_conv.py
      SWEEP: short_conv1d
      # The folder that your own packages are imported from, such as src.
      SOURCES: .
      # What your kernels need. Leave your own package out, or both runs would import one copy.
      REQUIREMENTS: torch==2.11.0 numpy
      # Set this repository variable to where pip finds flbench: git+URL@COMMIT, or a wheel's URL.
      FLBENCH_SOURCE: ${{ vars.FLBENCH_SOURCE }}
    steps:
      - uses: actions/checkout@v4
        with:
          path: candidate
          fetch-depth: 2

      # The candidate is the pull request merged into its base branch as that is now. So the
      # baseline is the merge's first parent; the event's base.sha may be an older commit.
      - name: Check out the baseline
        run: git -C candidate worktree add --detach ../baseline HEAD^1

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      # flbench compiles against your PyTorch, so its wheel is kept for later runs.
      - uses: actions/cache/restore@v4
        id: wheel
        with:
          path: wheel
          key: flbench ${{ runner.arch }} ${{ env.FLBENCH_SOURCE }} ${{ env.REQUIREMENTS }}

      - name: Install flbench
        run: |
          : "${FLBENCH_SOURCE:?set this repository variable to where pip finds flbench}"
          python -m pip install $REQUIREMENTS
          test -d wheel || python -m pip wheel --no-deps --wheel-dir wheel "$FLBENCH_SOURCE"
          python -m pip install wheel/flbench-*.whl

      - uses: actions/cache/save@v4
        if: steps.wheel.outputs.cache-hit != 'true'
        with:
          path: wheel
          key: ${{ steps.wheel.outputs.cache-primary-key }}

      - name: Measure
        # Status 1 is a wrong kernel. The baseline may have one, so that a fix for it can pass, and
        # the comparison reports the candidate's.
        run: |
          measure() (
            cd "$1"
            PYTHONPATH="$PWD/$SOURCES" flbench run $SWEEP --plugin "$PLUGIN" --json "../$1.json"
          )
          if test -e "baseline/$PLUGIN"; then
            measure baseline || test $? -eq 1
            measure candidate || test $? -eq 1
          else
            measure candidate
          fi

      - name: Compare
        run: |
          if test -e baseline.json; then
            flbench compare-runs baseline.json candidate.json --format markdown --top 30
          else
            echo "$PLUGIN is new, so it was verified and has nothing to be compared with."
          fi | tee -a "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: runs
          path: "*.json"
