#!/usr/bin/env bash
# Usage: ./quickstart.sh [--check]
#
# Installs filbert and Triton in .venv, trains the example models, serves them on the CPU, and sends one a record.
# It then serves until Ctrl-C or, with --check, stops.
#
#   HTTP_PORT, GRPC_PORT, METRICS_PORT  default: 8000, 8001 and 8002; a port that is taken is swapped for a free one
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/ci/common.sh"
# shellcheck source=ci/server.sh
source "$ROOT/ci/server.sh"
show_help_if_asked "$@"
[[ $# == 0 || $* == --check ]] || die "unknown argument '$*' (see --help)"
[[ $(uname -s) == Linux ]] || die "the Triton server runs only on Linux"

need_system_packages python3-venv libpython libgomp1 curl
set_up_main_environment --group examples
python=$ROOT/.venv/bin/python

say "Generating the example models"
PYTHON=$python "$ROOT/qa/generate_example_models.sh"

start_logs
log=$LOG_DIR/$RUN_ID-quickstart.log
say "Starting Triton (its log is $log)"
trap stop_server EXIT
trap exit INT TERM
start_server "$ROOT/.venv/bin/filbert" "$ROOT/cpu_model_repository" "$log" \
  "${HTTP_PORT:-8000}" "${GRPC_PORT:-8001}" "${METRICS_PORT:-8002}"

request=$(example_request "$python" loans)
say "Asking the pipeline loans for the probabilities that this loan is repaid and goes bad: $request"
answer=$(ask_server /v2/models/loans/generate --data "$request")
check_example_answer "$python" loans "$answer"
printf "\nTo ask for yourself:\n\ncurl %s/v2/models/loans/generate -d '%s'\n\n" "$SERVER_URL" "$request"

if (($# == 0)); then
  say "Serving HTTP on $SERVER_URL and gRPC on $SERVER_GRPC until Ctrl-C"
  wait "$SERVER_PID" || die "the server stopped; its log is $log"
fi
