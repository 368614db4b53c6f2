#!/usr/bin/env bash
# Usage: qa/generate_example_models.sh [DIRECTORY]
#
# Fills model_repository/ (KIND_GPU) and cpu_model_repository/ (KIND_CPU) in DIRECTORY, by default the checkout.
#
#   RETRAIN=1            train again instead of using the cached models
#   OWNER_ID, OWNER_GID  who should own the files, for runs as root in a container
#   PYTHON               an interpreter with the training libraries (default: the checkout's own environment)
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"

mkdir -p "${1:-$ROOT}"
directory=$(cd "${1:-$ROOT}" && pwd)

if [[ -z ${PYTHON:-} ]]; then
  PYTHON=$ROOT/.venv/bin/python
  if ! "$PYTHON" -c 'import catboost, filbert, lightgbm, pandas, sklearn, xgboost' 2> /dev/null; then
    need_system_packages python3-venv libgomp1
    sync_environment "$ROOT/.venv" --group numpy2 --group examples
  fi
fi

flags=()
[[ ${RETRAIN:-0} == 1 ]] && flags+=(--retrain)
PYTHONPATH=$ROOT "$PYTHON" -P -m qa.examples "$directory" "${flags[@]}"

if [[ -n ${OWNER_ID:-}${OWNER_GID:-} ]]; then
  chown -R "${OWNER_ID:-}${OWNER_GID:+:$OWNER_GID}" "$directory"/{model_repository,cpu_model_repository,.example_cache}
fi
