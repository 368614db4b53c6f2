#!/usr/bin/env bash
# Usage: qa/check_isolated.sh PYTHON
#
# Runs the end-to-end tests on the isolated host, with example models that this environment has trained for itself.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

EXAMPLES_DIR=$(mktemp -d)
trap 'rm -rf "$EXAMPLES_DIR"' EXIT
export EXAMPLES_DIR CPU_ONLY=1 OMP_NUM_THREADS=1
PYTHON=$1 "$ROOT/qa/generate_example_models.sh" "$EXAMPLES_DIR"
"$1" -m pytest -q -ra "$ROOT/qa/L0_e2e" --isolate
