#!/usr/bin/env bash
# Usage: ops/install.sh dependencies|filbert|tests
#
# The install steps of ops/Dockerfile. They run as root, inside the image being built.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"

ENVIRONMENT=/opt/filbert
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never

# The test image keeps the NumPy of the server image under it.
[[ -n ${NUMPY:-} ]] || NUMPY=$("$ENVIRONMENT/bin/python" -I -c 'import numpy; print(numpy.__version__[0])')
case $NUMPY in
  1) packages=(--no-editable --group numpy1) ;;
  2) packages=(--no-editable --group numpy2) ;;
  *) die "NUMPY is '$NUMPY'; expected 1 or 2" ;;
esac
[[ ${CPU_ONLY:?set by ops/Dockerfile} == 1 ]] || packages+=(--extra cuda13)

install_filbert() {
  find_uv
  FILBERT_BUILD_SETS=all "$UV" pip install --quiet --python "$ENVIRONMENT" --no-deps "$ROOT"
  if [[ $SMALL == 1 ]]; then
    UV=$UV filbert install-server
    ln -s bin "$ENVIRONMENT/python"
  else
    filbert install-backend --replace /opt/tritonserver/backends
  fi
  useradd --uid 10001 --gid root --create-home filbert
  mkdir -p /models "$FILBERT_CACHE_DIR" "$CUPY_CACHE_DIR"
  # A GPU's kernels and timings come later, and platforms that pick their own user keep it in the root group.
  chmod -R g+w /var/cache/filbert
}

case ${1:-} in
  dependencies)
    [[ $SMALL == 1 || -x /opt/tritonserver/bin/tritonserver ]] || die "the base image has no Triton; or build --small"
    need_system_packages python3-venv libpython
    sync_environment "$ENVIRONMENT" "${packages[@]}" --no-install-project
    [[ $SMALL != 1 ]] || "$ROOT/ops/slim.sh" "$ENVIRONMENT"
    ;;
  filbert) install_filbert ;;
  tests)
    need_system_packages libgomp1 g++ git curl promtool
    sync_environment "$ENVIRONMENT" "${packages[@]}" --no-install-project --group test --group lint
    ;;
  *) die "expected dependencies, filbert or tests" ;;
esac
rm -rf "$ROOT/.venv-uv" /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
