#!/usr/bin/env bash
# Usage: qa/check_numpy1.sh PYTHON
#
# Runs the library's main tests under NumPy 1 and pandas 2, and then each host.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

"$1" -c '
import platform, numpy, pandas
print(f"Python {platform.python_version()}, NumPy {numpy.__version__}, pandas {pandas.__version__}")
assert numpy.__version__.startswith("1.") and pandas.__version__.startswith("2.")'
cd "$ROOT"
# The code that meets NumPy's and pandas' rules for types, and a few cases of every kernel and every form of rows.
"$1" -m pytest -q -ra tests/engines/test_{operations,runtime,shortcuts}.py tests/forest/test_forest.py \
  tests/pipelines/test_steps.py tests/wrappers/test_answers.py tests/tracing/test_{subset,random,bytecode,steps}.py
"$1" -m pytest -q -ra -p qa.support.few_cases tests/engines/test_{cpu_kernels,native_programs,shap,shapes,sparse}.py \
  tests/inputs tests/readers/test_{libraries,catboost}.py tests/tracing/test_{pipelines,refusals,texts}.py
# Here a worker needs no correction of its tensors, so it takes other paths than under NumPy 2.
"$1" -m pytest -q -ra --isolate qa/L0_e2e/test_{faults,records,serve}.py -k 'overflows or columns_and_records or nvidias'
"$1" -m pytest -q -ra qa/L0_e2e/test_serve.py -k nvidias
