#!/usr/bin/env bash
# Usage: qa/check_installs.sh
#
# Installs filbert outside the checkout as users do, with no lock file. Each install must then serve an example model
# and give the training library's answer.
#
#   wheel  built from the sdist; with pip, into an up-to-date training environment with the newest NumPy, where no
#          package may change; wrappers are then held to that scikit-learn, and the tracer to that Python
#   git    as last committed; with uv, on a machine with neither pip nor a C compiler
#
# The first takes Python 3.13 if the machine has it, and the second conda's Python if it has micromamba.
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
unset FILBERT_SERVER_DIR
find_uv
UV=$(command -v "$UV")
start_logs

mkdir models
cp -r "$ROOT/cpu_model_repository/xgboost_json" models
request=$(example_request "$python" xgboost_json)

# check_serves NAME
check_serves() {
  local log=$LOG_DIR/$RUN_ID-$1-server.log
  start_server "$1/bin/filbert" models "$log" 0 0 0
  grep -q 'fil/libtriton_fil\.so' "$log" || die "the model is not served in Triton's own process; see $log"
  ! grep 'not the cpu engine' "$log" || die "the model is not served by the compiled kernels; see $log"
  check_example_answer "$python" xgboost_json "$(ask_server /v2/models/xgboost_json/infer --data "$request")"
  stop_server
}

check_wheel() {
  local newest
  newest=$(find_python 3.13) || { say "There is no Python 3.13 here, so it is not checked" && newest=$python; }
  say "Installing the wheel with pip, under $("$newest" --version)"
  "$UV" venv --quiet --seed --python "$newest" wheel
  # With those that filbert shares with other tools, so that a cap on any of them shows.
  "$UV" pip install --quiet --no-config --python wheel numpy \
    lightgbm scikit-learn xgboost-cpu pandas pyarrow protobuf ml-dtypes grpcio tqdm
  "$UV" pip freeze --quiet --python wheel > before.txt
  wheel/bin/pip install --quiet --no-compile --disable-pip-version-check "$wheel"
  wheel/bin/filbert install-server
  "$UV" pip freeze --quiet --python wheel > after.txt
  ! grep --invert-match --line-regexp --fixed-strings --file after.txt before.txt || die "installing changed the above"
  ! grep -iE '^(numba|llvmlite)==' after.txt || die "installing brought the above, which only the build needs"
  say "It is installed beside $(grep '^numpy==' after.txt)"
  check_serves wheel
  wheel/bin/filbert inspect models
  # The locked environments cannot have the latest scikit-learn, whose calibrators follow other rules. And the tracer
  # reads bytecode, which differs with every release of Python.
  "$UV" pip install --quiet --python wheel catboost hypothesis pytest
  (cd "$ROOT" && "$scratch/wheel/bin/pytest" -q -W ignore -p no:cacheprovider tests/wrappers/test_releases.py \
    tests/tracing/test_bytecode.py)
}

check_git() {
  local base=$python
  # Its libraries, such as OpenSSL, are newer than those that Triton brings into the same process.
  if command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$scratch/conda" --override-channels --channel conda-forge python=3.12
    base=$scratch/conda/bin/python
  fi
  say "Installing from a git URL with uv and no C compiler, under $base"
  git clone --quiet "$ROOT" clone
  "$UV" venv --quiet --python "$base" git
  mkdir programs
  ln -s /usr/bin/* programs
  ln -sf "$UV" "$(command -v git)" programs
  rm -f programs/{cc,gcc,clang,pip,pip3}
  env -u CC PATH="$scratch/programs" uv pip install --quiet --python git "filbert @ git+file://$scratch/clone"
  env -u UV PATH="$scratch/programs" git/bin/filbert install-server
  git/bin/python -c 'from filbert.engines.cpu import CpuEngine'
  # Otherwise this machine's compiler would make up for a library that the install left out.
  [[ -f $(echo git/lib/*/site-packages/filbert/backend/native/libtriton_fil.so) ]] || die "the library is missing"
  check_serves git
}

CFLAGS=-Werror "$UV" build --quiet --python "$python" --out-dir dist "$ROOT"
wheel=$(echo "$scratch"/dist/*.whl)
[[ $wheel =~ -cp311-abi3-manylinux_2_([0-9]+)_ ]] || die "$wheel is not tagged for this platform and any Python"
((BASH_REMATCH[1] <= 35)) || die "$wheel needs a newer glibc than Triton does"
"$python" -m zipfile --list "$wheel" | grep -F filbert/backend/native/libtriton_fil.so || die "$wheel lacks the library"

check_wheel
if [[ -e $ROOT/.git ]]; then check_git; else say "This copy has no git history, so a git URL is not checked"; fi
