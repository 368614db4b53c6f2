#!/usr/bin/env bash
# Usage: qa/check_cupy.sh PYTHON
#
# Installs each GPU extra alone and compiles through it: CUDA 12 with CuPy 13, and CUDA 13 with CuPy 14. No card is
# needed.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
find_uv

for pair in 12:13 13:14; do
  cuda=${pair%:*} cupy=${pair#*:}
  say "cuda$cuda with CuPy $cupy"
  "$UV" venv --quiet --clear --python "$1" "$scratch/env"
  "$UV" pip install --quiet --python "$scratch/env" --requirement "$ROOT/pyproject.toml" --extra "cuda$cuda" \
    "cupy-cuda${cuda}x==$cupy.*"
  # With no PATH and a CUDA_PATH that leads nowhere, a toolkit on this machine cannot make up for a missing wheel.
  env -i HOME="$scratch" PYTHONPATH="$ROOT:$ROOT/src" CUDA_PATH="$scratch" \
    "$scratch/env/bin/python" -m qa.gpu.compile_with_cupy
done
