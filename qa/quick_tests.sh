#!/usr/bin/env bash
# Usage: qa/quick_tests.sh [REVISION]
#
# Lints and type-checks, and runs the tests that matter for what has changed since a revision (default: main): each
# changed test file, and the tests of each changed part of the source. Of a test with many cases, a few are run.
# ci/local/build.sh sets up the environment that this needs, and runs everything.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
cd "$ROOT"
export PATH=$ROOT/.venv/bin:$PATH

tests_for() {
  case ${1#src/filbert/} in
    tests/*test_*.py | qa/L0_e2e/test_*.py) [[ ! -e $1 ]] || echo "$1" ;;
    tests/data/*) echo tests/compatibility ;;
    tests/*/*) echo "tests/$(cut -d/ -f2 <<< "$1")" ;;
    *.md) echo tests/docs/test_links.py ;;
    engines/gpu/*) echo tests/gpu/test_engine.py ;;
    export/* | cli/export.py | examples/*.c | examples/*.java) echo tests/export ;;
    explanations.py | readers/backgrounds.py | readers/groups.py | */population*)
      echo tests/reasons tests/engines/test_population.py
      ;;
    */tracing/* | model/formulas/* | runtime/moments.? | runtime/patterns.? | runtime/texts.?) echo tests/tracing ;;
    engines/* | ir/* | runtime/*) echo tests/engines/test_{operations,native_programs,shortcuts,cpu_kernels}.py ;;
    readers/scikit_learn/steps/* | model/steps/* | model/training/*) echo tests/pipelines tests/tracing ;;
    */wrappers* | */linear_models.py | model/linear*.py | model/stacking.py | model/target_transforms.py | \
      model/calibration.py | model/members.py) echo tests/wrappers ;;
    drift/* | */baseline*.py) echo tests/{backend,cli}/test_drift.py ;;
    serving/json_port/*) echo qa/L0_e2e/test_json_port.py ;;
    readers/*) echo tests/readers ;;
    tables/* | comparisons/* | benchmark/*) echo tests/cli ;;
    backend/* | cli/* | inputs/* | repository/* | serving/* | sources/*) echo "tests/$(cut -d/ -f3 <<< "$1")" ;;
    ops/*) echo tests/ops ;;
    *.py) echo tests/forest ;;
  esac
}

mapfile -t changed < <(git diff --name-only "${1:-main}" && git ls-files --others --exclude-standard)
mapfile -t tests < <(for path in "${changed[@]}"; do tests_for "$path"; done | tr ' ' '\n' | sort -u)

lint() {
  ruff check . && ruff format --check . && lint-imports --no-cache && mypy
}

start_logs
step_aside lint lint
step tests pytest -q -p qa.support.few_cases --numprocesses auto --maxprocesses 8 tests/test_structure.py "${tests[@]}"
finish
