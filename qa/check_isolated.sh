#!/usr/bin/env bash
# Usage: qa/check_isolated.sh PYTHON
#
# Runs a few cases of each end-to-end test on the isolated host, with the example repository that is already generated.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

cd "$ROOT"
# Here each model takes a process of its own. The families of models and the JSON port need many, and send Triton only
# the few kinds of tensor that the other tests do.
"$1" -m pytest -q -ra -p qa.support.few_cases qa/L0_e2e --isolate \
  --ignore=qa/L0_e2e/test_{families,json_port}.py
