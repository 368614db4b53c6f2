#!/usr/bin/env bash
# Usage: qa/run_benchmarks.sh [PART]...
#
# Installs the peers, trains the models and runs the named benchmarks, or all. Run nothing else meanwhile.
# The parts are engine, background, tracing, sweep, compilers, choices, scaling, exported, spark, server, json_port
# and many_models.
# The tables (results.md), the chart (speed.svg) and the raw figures go to a new folder in qa/logs.
#
# To measure AVX2 on a processor with AVX-512:
#   FILBERT_BUILD_SETS=all FILBERT_INSTRUCTION_SET=avx2 qa/run_benchmarks.sh engine
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
cd "$ROOT"

parts=(engine background tracing sweep compilers choices scaling exported spark server json_port many_models)
(($#)) || set -- "${parts[@]}"
for part in "$@"; do
  [[ " ${parts[*]} " == *" $part "* ]] || die "unknown benchmark '$part' (see --help)"
done

start_logs
results=$LOG_DIR/$RUN_ID-benchmarks
mkdir "$results"
need_system_packages python3-venv libgomp1
sync_environment "$ROOT/.venv-peers" --group peers

for part in "$@"; do
  if [[ $part == server || $part == json_port || $part == many_models ]]; then
    need_system_packages libpython g++ wrk
    # The Python backends that filbert is timed against need NumPy 1.
    set_up_numpy1_environment
    step "$part" .venv-numpy1/bin/python -m "qa.benchmarks.$part" --output "$results/$part.json"
  elif [[ $part == compilers ]]; then
    need_system_packages gcc
    sync_environment "$ROOT/.venv-compilers" --group examples
    # lleaves needs the pass manager that llvmlite 0.45 dropped.
    "$UV" pip install --quiet --python .venv-compilers lleaves==1.3.0 tl2cgen==1.0.0 'llvmlite<0.45' 'numba<0.62'
    step "$part" env OMP_NUM_THREADS=1 .venv-compilers/bin/python -m qa.benchmarks.compilers "$results/$part.json"
  elif [[ $part =~ ^(choices|background|tracing|exported|spark)$ ]]; then
    [[ $part != exported ]] || need_system_packages g++ cmake make
    [[ $part != spark ]] || need_system_packages default-jdk-headless
    step "$part" env OMP_NUM_THREADS=1 .venv-peers/bin/python -m "qa.benchmarks.$part"
  else
    step "$part" env OMP_NUM_THREADS=1 .venv-peers/bin/python -m "qa.benchmarks.$part" "$results/$part.json"
  fi
done
step report .venv-peers/bin/python -m qa.benchmarks.report "$results"
finish
