#!/usr/bin/env bash
# Usage: qa/gpu/run.sh [--rehearsal] [checks] [triton] [speed]
#
# Checks and times filbert on a GPU, with no network. By default it takes all three steps, within 10 minutes.
#
#   checks  every kernel against the NumPy engine, streams and huge batches; and compute-sanitizer, if it is on PATH
#   triton  GPU instances of the real server, checked against the trained objects and timed beside a CPU instance
#   speed   the engine beside nvForest: no case may be under 1.2 times as fast, nor the geometric mean under 2.2
#
# It needs CuPy, 10 GB of free GPU memory, and all that qa/gpu/pack.sh packs. It fails if there is no GPU, an answer is
# wrong, a sanitizer objects or a speed target is missed, and if there is no nvForest to hold the times against.
#
#   --rehearsal  takes the same steps at tiny sizes and with no targets; with no GPU, on the stand-ins for one
#   PYTHON       the interpreter (default: the checkout's own, or else python3)
#   CASES        a folder that qa.gpu.cases has filled (default: its models are trained now)
#   LOG_DIR      where each step's whole output goes (default: qa/logs)
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../ci/common.sh"
show_help_if_asked "$@"
rehearsal=() steps=()
for argument in "$@"; do
  case $argument in
    --rehearsal) rehearsal=(--rehearsal) ;;
    checks | triton | speed) steps+=("$argument") ;;
    *) die "unknown argument '$argument' (see --help)" ;;
  esac
done
((${#steps[@]})) || steps=(checks triton speed)

PYTHON=${PYTHON:-$(command -v "$ROOT/.venv/bin/python" || echo python3)}
LOG_DIR=${LOG_DIR:-$ROOT/qa/logs}
export PYTHONPATH=$ROOT/src:$ROOT${PYTHONPATH:+:$PYTHONPATH} OMP_NUM_THREADS=1

if ! reason=$("$PYTHON" -c '
from filbert import EngineError
from filbert.engines.gpu.cuda import open_card
try:
    open_card(None)
except EngineError as error:
    raise SystemExit(error) from None' 2>&1); then
  ((${#rehearsal[@]})) || die "no GPU to run on: ${reason##*$'\n'}. --rehearsal needs none"
  say "There is no GPU to run on, so this rehearses on the stand-ins"
  PYTHONPATH=$ROOT/tests/gpu/shim:$PYTHONPATH
fi

mkdir -p "$LOG_DIR"
logs=$LOG_DIR/gpu-$(date +%Y%m%d-%H%M%S)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
passed=() failed=()
declare -A started

# limited SECONDS COMMAND...: time on a card is dear, but a rehearsal may share a busy machine.
limited() {
  if ((${#rehearsal[@]})); then "${@:2}"; else timeout "$@"; fi
}

# start NAME COMMAND...: the checks are not timed, so they all run at once.
start() {
  limited 170 "${@:2}" > "$logs-$1.log" 2>&1 &
  started[$1]=$!
}

# alone NAME SECONDS COMMAND...
alone() {
  if limited "${@:2}" 2>&1 | tee "$logs-$1.log"; then passed+=("$1"); else failed+=("$1 (status $?)"); fi
}

checks() {
  # Between them these reach every kernel, and every way of reading a row.
  local sanitized=(multiclass:float32 many_wide_leaves:float32 many_categories:float64 linear:float32 --rows 1 70)
  local shards=$((($(nproc) + 1) / 2)) shard tool name
  if ((${#rehearsal[@]})); then
    sanitized=(plain:float32 --rows 1)
    start variants "$PYTHON" -m qa.gpu.checks plain --rows 3
  else
    for ((shard = 0; shard < shards; shard++)); do
      start "variants-$shard" "$PYTHON" -m qa.gpu.checks --shard "$shard" "$shards"
    done
  fi
  start transfers env FILBERT_GPU_TUNE=0 "$PYTHON" -m qa.gpu.transfers "${rehearsal[@]}"
  if command -v compute-sanitizer > /dev/null; then
    for tool in memcheck racecheck synccheck initcheck; do
      # CuPy provokes API errors on purpose as it asks about the card, and raises any that matter.
      start "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
        --target-processes all "$PYTHON" -m qa.gpu.checks "${sanitized[@]}"
    done
  else
    say "compute-sanitizer is not on PATH, so its checks are left out"
  fi
  for name in "${!started[@]}"; do
    if wait "${started[$name]}"; then
      passed+=("$name")
    else
      failed+=("$name (status $?)")
      tail -n 25 "$logs-$name.log"
    fi
  done
}

triton() {
  [[ -n ${CASES:-} ]] || "$PYTHON" -m qa.gpu.cases "$scratch/cases" "${rehearsal[@]}"
  alone triton 240 "$PYTHON" -m qa.gpu.serving "${CASES:-$scratch/cases}" "${rehearsal[@]}"
}

speed() {
  alone speed $((SECONDS < 560 ? 590 - SECONDS : 30)) "$PYTHON" -m qa.gpu.speed "${rehearsal[@]}"
}

for step in "${steps[@]}"; do
  say "$step"
  "$step"
done
echo "Passed: ${passed[*]:-nothing}. Logs: $logs-*.log"
((${#failed[@]} == 0)) || die "failed: ${failed[*]}; status 124 means out of time, and 3 that nvForest is absent"
