#!/usr/bin/env bash
# Usage: ci/gitlab/build.sh
#
# Builds and tests one configuration in containers, and leaves the logs in qa/logs.
#
#   CPU_ONLY=1           the CPU-only images, instead of the GPU ones
#   PREBUILT_SERVER_TAG  test this existing server image instead of building one
#   RETRAIN=1            train the example models again
#
# The variables of ./build.sh apply too.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"
# shellcheck source=ci/containers.sh
source "$ROOT/ci/containers.sh"
show_help_if_asked "$@"
(($# == 0)) || die "takes no arguments (see --help)"

need_engine
start_logs
export CONTAINER_ENGINE=$ENGINE TEST_TAG=${TEST_TAG:-triton_fil_test}

flags=()
[[ ${CPU_ONLY:-0} == 1 ]] && flags+=(--cpu-only)
step images "$ROOT/build.sh" tests "${flags[@]}"
((${#FAILED_STEPS[@]})) || step container run_test_image "$TEST_TAG" "${CPU_ONLY:-0}"
finish
