#!/usr/bin/env bash
# Usage: qa/gpu/run.sh [--rehearsal]
#
# Checks and times the GPU engine on a real GPU, within 8 minutes, with no network and no Triton.
# It needs filbert's dependencies, CuPy, nvForest and 10 GB of free GPU memory, and uses PyTorch and compute-sanitizer
# if it finds them. It fails if there is no GPU, an answer is wrong, a sanitizer objects or a speed target is missed,
# and if there is no nvForest to hold the times against.
#
#   --rehearsal  runs the same steps at tiny sizes and with no targets, to test this script
#   PYTHON       the interpreter (default: python3)
#   LOG_DIR      where each step's whole output goes (default: qa/logs)
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../ci/common.sh"
show_help_if_asked "$@"
[[ $# == 0 || $* == --rehearsal ]] || die "unexpected arguments: $* (see --help)"

PYTHON=${PYTHON:-python3}
LOG_DIR=${LOG_DIR:-$ROOT/qa/logs}
export PYTHONPATH=$ROOT/src:$ROOT${PYTHONPATH:+:$PYTHONPATH} OMP_NUM_THREADS=1

reason=$("$PYTHON" -c '
from filbert import EngineError
from filbert.engines.gpu.cuda import open_card
try:
    open_card(None)
except EngineError as error:
    raise SystemExit(error) from None' 2>&1) || die "no GPU to run on: ${reason##*$'\n'}"

mkdir -p "$LOG_DIR"
logs=$LOG_DIR/gpu-$(date +%Y%m%d-%H%M%S)
declare -A checks

# start NAME COMMAND...: the checks are not timed, so they all run at once.
start() {
  timeout 170 "${@:2}" > "$logs-$1.log" 2>&1 &
  checks[$1]=$!
}

# Between them these reach every kernel, and every way of reading a row.
sanitized=(multiclass:float32 many_wide_leaves:float32 many_categories:float64 linear:float32 --rows 1 70)
if (($#)); then
  sanitized=(plain:float32 --rows 1)
  start variants "$PYTHON" -m qa.gpu.checks plain --rows 3
else
  shards=$((($(nproc) + 1) / 2))
  for ((shard = 0; shard < shards; shard++)); do
    start "variants-$shard" "$PYTHON" -m qa.gpu.checks --shard "$shard" "$shards"
  done
fi
start transfers env FILBERT_GPU_TUNE=0 "$PYTHON" -m qa.gpu.transfers "$@"
if command -v compute-sanitizer > /dev/null; then
  for tool in memcheck racecheck synccheck initcheck; do
    # CuPy provokes API errors on purpose as it asks about the card, and raises any that matter.
    start "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
      "$PYTHON" -m qa.gpu.checks "${sanitized[@]}"
  done
else
  say "compute-sanitizer is not on PATH, so its checks are left out"
fi

passed=() failed=()
for name in "${!checks[@]}"; do
  if wait "${checks[$name]}"; then
    passed+=("$name")
  else
    failed+=("$name (status $?)")
    tail -n 25 "$logs-$name.log"
  fi
done

say "Timing"
if timeout $((465 - SECONDS)) "$PYTHON" -m qa.gpu.speed "$@" 2>&1 | tee "$logs-speed.log"; then
  passed+=(speed)
else
  failed+=("speed (status $?)")
fi

echo "Passed: ${passed[*]:-nothing}. Logs: $logs-*.log"
((${#failed[@]} == 0)) || die "failed: ${failed[*]}; status 124 means out of time, and 3 that nvForest is absent"
