#!/usr/bin/env bash
# Usage: qa/run_tests.sh
#
# Lints, type-checks, generates the example models and runs every test, in an environment that is already set up.
# This is the test image's entry point; on a host, ci/local/build.sh sets up and then calls it.
#
#   PYTHON          the environment's interpreter (default: the checkout's own)
#   CPU_ONLY=0      test the GPU example repository end to end, instead of the CPU one
#   RETRAIN=1       train the example models again
#   HAS_EXAMPLES=1  leave the example repositories as they are
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
cd "$ROOT"

export PYTHON=${PYTHON:-$ROOT/.venv/bin/python} CPU_ONLY=${CPU_ONLY:-1}
PATH=$(dirname "$PYTHON"):$PATH

lint() {
  local scripts
  mapfile -t scripts < <(find ./*.sh .ci/run ci ops qa -type f \( -name '*.sh' -o -perm -u+x ! -name '*.*' \))
  ruff check . && ruff format --check . && lint-imports --no-cache && shellcheck --external-sources "${scripts[@]}"
}

start_logs
step_aside lint lint
step_aside types mypy
[[ ${HAS_EXAMPLES:-0} == 1 ]] || step models qa/generate_example_models.sh
# Reordered, the files with the fewest tests would come last, and those take longest.
step_aside tests pytest tests -q -ra --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder \
  --durations 10
step_aside isolated qa/check_isolated.sh "$PYTHON"
step e2e pytest qa/L0_e2e -q -ra --durations 5 -m 'not sanitized'
step sanitized pytest qa/L0_e2e -q -ra --sanitize
finish
