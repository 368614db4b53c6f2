#!/usr/bin/env bash
# Usage: ./build.sh [server] [tests] [--cpu-only] [--small] [--tag-commit] [--no-cache]
#
# Builds the server image, the test image on top of it or, by default, both, on NVIDIA's Triton image.
#
#   --cpu-only    leave out CuPy and its CUDA libraries
#   --small       CPU-only, on a plain Python base with Triton 2.51, whose known faults make it unfit for production
#   --tag-commit  also tag each image with the current commit
#   --no-cache    reuse no cached layer
#
#   SERVER_TAG           default: triton_fil
#   TEST_TAG             default: triton_fil_test
#   PREBUILT_SERVER_TAG  an existing server image to put the tests on
#   NUMPY                2 (the default), or 1, which the small image needs to run other Python models
#   TRITON_VERSION       the release of NVIDIA's image to build on
#   BASE_IMAGE           the image to build on, whatever the mode
#   CONTAINER_ENGINE     docker, podman or buildah (default: the first that answers)
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/ci/common.sh"
# shellcheck source=ci/containers.sh
source "$ROOT/ci/containers.sh"
show_help_if_asked "$@"

server=0 tests=0 cpu_only=0 small=0 commit='' flags=()
for argument in "$@"; do
  case $argument in
    server) server=1 ;;
    tests) tests=1 ;;
    --cpu-only) cpu_only=1 ;;
    --small) cpu_only=1 small=1 ;;
    --tag-commit) commit=$(git -C "$ROOT" rev-parse --short HEAD) ;;
    --no-cache) flags+=(--no-cache) ;;
    *) die "unknown argument '$argument' (see --help)" ;;
  esac
done
((server || tests)) || tests=1
need_engine

flags+=(--build-arg "BASE_IMAGE=$(base_image "$small")" --build-arg "CPU_ONLY=$cpu_only" --build-arg "SMALL=$small")

# build TARGET TAG BUILD_FLAGS...
build() {
  say "Building $2"
  build_image "$@" "${flags[@]}"
  if [[ -n $commit ]]; then
    local name=$2
    [[ ${name##*/} == *:* ]] && name=${name%:*}
    "$ENGINE" tag "$2" "$name:$commit"
  fi
}

server_tag=${SERVER_TAG:-triton_fil}
if ((server)) || [[ -z ${PREBUILT_SERVER_TAG:-} ]]; then
  build server "$server_tag" --build-arg "NUMPY=${NUMPY:-2}"
else
  server_tag=$PREBUILT_SERVER_TAG
fi
if ((tests)); then
  build test "${TEST_TAG:-triton_fil_test}" --build-arg "SERVER_IMAGE=$server_tag"
fi
