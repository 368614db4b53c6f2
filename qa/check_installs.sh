#!/usr/bin/env bash
# Usage: qa/check_installs.sh
#
# Installs filbert outside the checkout as users do, with no lock file: from a wheel, then from a git URL (so as last
# committed). Each must serve an example model and give the training library's answer.
# Run ci/local/build.sh or quickstart.sh first: this uses their environment and example models.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
# shellcheck source=ci/server.sh
source "$ROOT/ci/server.sh"
show_help_if_asked "$@"

python=$ROOT/.venv/bin/python
scratch=$(mktemp -d)
trap 'stop_server || true; rm -rf "$scratch"' EXIT
cd "$scratch"
find_uv
start_logs

mkdir models
cp -r "$ROOT/cpu_model_repository/xgboost_json" models
request=$(example_request "$python" xgboost_json)

# check NAME URL
check() {
  say "Installing from $2"
  "$UV" venv --quiet --python "$python" "$1"
  "$UV" pip install --quiet --python "$1" "filbert[serve] @ $2"
  start_server "$1/bin/filbert" models "$LOG_DIR/$RUN_ID-$1-server.log" 0 0 0
  check_example_answer "$python" xgboost_json "$(ask_server /v2/models/xgboost_json/infer --data "$request")"
  stop_server
}

"$UV" build --quiet --python "$python" --wheel --out-dir dist "$ROOT"
wheels=("$scratch"/dist/*.whl)
check wheel "file://${wheels[0]}"
if [[ -e $ROOT/.git ]]; then
  git clone --quiet "$ROOT" clone
  check git "git+file://$scratch/clone"
else
  say "This copy has no git history, so the install from a git URL is not checked"
fi
