#!/usr/bin/env bash
# Usage: qa/run_benchmarks.sh [engine] [scaling] [server] [many_models]
#
# Installs the peers, trains the models and runs the named benchmarks, or all four. Run nothing else meanwhile.
# The tables (results.md), the chart (speed.svg) and the raw figures go to a new folder in qa/logs.
#
# To measure AVX2 on a processor with AVX-512:
#   NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi2 qa/run_benchmarks.sh engine
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
cd "$ROOT"

(($#)) || set -- engine scaling server many_models
for part in "$@"; do
  [[ $part =~ ^(engine|scaling|server|many_models)$ ]] || die "unknown benchmark '$part' (see --help)"
done

start_logs
results=$LOG_DIR/$RUN_ID-benchmarks
mkdir "$results"
need_system_packages python3-venv libgomp1
sync_environment "$ROOT/.venv-peers" --group peers

for part in "$@"; do
  if [[ $part == server || $part == many_models ]]; then
    need_system_packages libpython g++ wrk
    # The Python backends that filbert is timed against need NumPy 1.
    set_up_numpy1_environment
    step "$part" .venv-numpy1/bin/python -m "qa.benchmarks.$part" --output "$results/$part.json"
  else
    step "$part" env OMP_NUM_THREADS=1 .venv-peers/bin/python -m "qa.benchmarks.$part" "$results/$part.json"
  fi
done
step report .venv-peers/bin/python -m qa.benchmarks.report "$results"
finish
