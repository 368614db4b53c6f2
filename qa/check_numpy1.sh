#!/usr/bin/env bash
# Usage: qa/check_numpy1.sh PYTHON
#
# Runs the library's tests under NumPy 1. In CI, that environment also has the lowest Numba that filbert allows.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

"$1" -c 'import numpy; assert numpy.__version__.startswith("1."), numpy.__version__'
# Left out: the emulated processors, which take longest.
OMP_NUM_THREADS=1 "$1" -m pytest -q -ra --numprocesses auto --maxprocesses 8 --dist loadfile \
  --ignore "$ROOT/tests/engines/test_cpu_targets.py" \
  "$ROOT"/tests/{engines,forest,inputs,readers,cli,repository}
