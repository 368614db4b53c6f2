#!/usr/bin/env bash
# Usage: ci/local/build.sh
#
# Lints, type-checks, generates the example models and runs every test, after installing what that needs.
# Each step leaves a log in qa/logs.
#
# With a container engine that can get the base image, it builds the CPU-only and the GPU images, and runs the
# tests inside them (the GPU ones only where there is a GPU). Otherwise everything runs on the host, which also
# tests under NumPy 1 with pandas 2 and under the oldest training libraries, compiles through the real CuPy, and installs
# from a wheel and from git.
#
#   CONTAINER_ENGINE  docker, podman, buildah, or none to stay on the host (default: the first that answers)
#   CPU_ONLY=1        leave the GPU images out
#   RETRAIN=1         train the example models again
#
# The variables of ./build.sh apply too.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"
# shellcheck source=ci/containers.sh
source "$ROOT/ci/containers.sh"
show_help_if_asked "$@"
(($# == 0)) || die "takes no arguments (see --help)"
cd "$ROOT"

use_containers() {
  find_engine || return
  [[ -n ${CONTAINER_ENGINE:-} ]] && return
  can_get_image "$(base_image 0)" && return
  say "$ENGINE cannot get $(base_image 0)"
  return 1
}

# in_images MODE COMMAND...: runs a command with that mode's tags, so that neither mode overwrites the other's.
in_images() {
  local suffix='' cpu_only=0
  [[ $1 == cpu ]] && suffix=_cpu cpu_only=1
  CONTAINER_ENGINE=$ENGINE CPU_ONLY=$cpu_only RUN_ID=$RUN_ID-$1 \
    SERVER_TAG=${SERVER_TAG:-triton_fil}$suffix TEST_TAG=${TEST_TAG:-triton_fil_test}$suffix "${@:2}"
}

run_in_containers() {
  step cpu in_images cpu ci/gitlab/build.sh
  if [[ ${CPU_ONLY:-0} == 1 ]]; then
    say "CPU_ONLY is set, so the GPU images are left out"
  elif has_gpu; then
    step gpu in_images gpu ci/gitlab/build.sh
  else
    say "There is no GPU here: the GPU images will be built, but their tests will not run"
    step gpu in_images gpu ./build.sh
  fi
}

run_on_host() {
  say "Running on the host"
  need_system_packages python3-venv libpython libgomp1 g++ git curl default-jdk-headless libjna-java promtool
  PYTHONS=$(quickest_python 13) CFLAGS=-Werror set_up_main_environment --group test --group lint
  step_aside cupy qa/check_cupy.sh .venv/bin/python
  set_up_numpy1_environment
  PYTHONS=$(quickest_python 12) sync_environment "$ROOT/.venv-oldest" --group oldest

  # Before the steps that read them. Nothing waits after this, so that both cores stay busy to the end.
  step models env PYTHON="$ROOT/.venv/bin/python" qa/generate_example_models.sh
  step_aside host env PYTHON="$ROOT/.venv/bin/python" CPU_ONLY=1 HAS_EXAMPLES=1 qa/run_tests.sh
  step oldest qa/check_oldest.sh .venv-oldest/bin/python
  step numpy1 qa/check_numpy1.sh .venv-numpy1/bin/python
  step installs qa/check_installs.sh
}

start_logs
if use_containers; then run_in_containers; else run_on_host; fi
finish
