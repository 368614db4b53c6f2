#!/usr/bin/env bash
# Usage: qa/check_numpy2.sh PYTHON
#
# Runs the library's tests under NumPy 2. The main run cannot: the Triton server from the wheel needs NumPy 1.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

"$1" -c 'import numpy; assert int(numpy.__version__.split(".")[0]) >= 2, numpy.__version__'
# Left out: tests that spend their time in the compiler, which NumPy's version does not touch.
OMP_NUM_THREADS=1 "$1" -m pytest -q -ra --numprocesses auto --maxprocesses 8 --dist loadfile \
  --ignore "$ROOT/tests/engines/test_cpu_targets.py" --ignore "$ROOT/tests/engines/test_cpu_cache.py" \
  "$ROOT"/tests/{engines,forest,inputs,readers,cli,repository}
