# shellcheck shell=bash
# One face for Docker, Podman and Buildah. Source it after common.sh.

SMALL_BASE_IMAGE=docker.io/library/python:3.12-slim-bookworm
DEFAULT_TRITON_VERSION=26.10

# Sets ENGINE to CONTAINER_ENGINE or else to the first that answers. Fails if there is none.
find_engine() {
  case ${CONTAINER_ENGINE:-} in
    none) return 1 ;;
    docker | podman | buildah)
      ENGINE=$CONTAINER_ENGINE
      "$ENGINE" info > /dev/null || die "CONTAINER_ENGINE is $ENGINE, but '$ENGINE info' fails"
      ;;
    '')
      # `info` needs the engine itself, so a client alone does not count.
      for ENGINE in docker podman buildah; do
        timeout 20 "$ENGINE" info > /dev/null 2>&1 && return
      done
      return 1
      ;;
    *) die "CONTAINER_ENGINE is '$CONTAINER_ENGINE'; expected docker, podman, buildah or none" ;;
  esac
}

need_engine() {
  find_engine || die "needs a running Docker engine, Podman or Buildah"
}

# base_image SMALL
base_image() {
  if [[ -n ${BASE_IMAGE:-} ]]; then
    echo "$BASE_IMAGE"
  elif [[ $1 == 1 ]]; then
    echo "$SMALL_BASE_IMAGE"
  else
    echo "nvcr.io/nvidia/tritonserver:${TRITON_VERSION:-$DEFAULT_TRITON_VERSION}-py3"
  fi
}

can_get_image() {
  "$ENGINE" inspect --type image "$1" > /dev/null 2>&1 || "$ENGINE" pull --quiet "$1" > /dev/null 2>&1
}

has_gpu() {
  nvidia-smi --list-gpus 2> /dev/null | grep -q '^GPU'
}

# build_image TARGET TAG BUILD_FLAGS...
build_image() {
  local format=()
  # The OCI format, their default, has no place for a health check.
  [[ $ENGINE == docker ]] || format=(--format docker)
  "$ENGINE" build "${format[@]}" --file "$ROOT/ops/Dockerfile" --target "$1" --tag "$2" "${@:3}" "$ROOT"
}

# run_test_image TAG CPU_ONLY: runs the image's entry point, which is the test suite, and copies its logs out.
# Copying, unlike a mounted folder, works whoever the container's user is, and with a remote engine.
run_test_image() {
  local tag=$1 container status=0 hardware=(--shm-size 1g) logs=/project/qa/logs
  local variables=(--env "CPU_ONLY=$2" --env "RUN_ID=$RUN_ID" --env "RETRAIN=${RETRAIN:-0}")
  if [[ $2 != 1 ]]; then
    if [[ $ENGINE == docker ]]; then hardware+=(--gpus all); else hardware+=(--device nvidia.com/gpu=all); fi
  fi
  if [[ $ENGINE == buildah ]]; then
    container=$(buildah from --pull-never "${hardware[@]}" "$tag") || return
    buildah run "${variables[@]}" "$container" -- /project/qa/run_tests.sh || status=$?
    buildah run "$container" -- tar -C "$logs" -c . | tar -C "$LOG_DIR" -x --no-same-owner --no-overwrite-dir
  else
    container=$("$ENGINE" create "${hardware[@]}" "${variables[@]}" "$tag") || return
    "$ENGINE" start --attach "$container" || status=$?
    "$ENGINE" cp "$container:$logs/." "$LOG_DIR"
  fi
  "$ENGINE" rm "$container" > /dev/null
  return "$status"
}
