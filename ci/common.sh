# shellcheck shell=bash
# Helpers that the project's scripts source.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# uv installs no bytecode, so with this set every process would compile its packages again.
unset PYTHONDONTWRITEBYTECODE
# However many environments a script builds, the kernels are compiled once.
export FILBERT_BUILD_CACHE=${FILBERT_BUILD_CACHE:-$ROOT/.kernel_cache}

say() {
  printf '==> %s\n' "$*" >&2
}

die() {
  printf '%s: %s\n' "$(basename "$0")" "$*" >&2
  exit 1
}

# A script's help is the comment at its top.
show_help_if_asked() {
  local argument
  for argument in "$@"; do
    if [[ $argument == -h || $argument == --help ]]; then
      sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
      exit 0
    fi
  done
}

# Sets UV, installing a private copy in the checkout if the machine has none that reads uv.lock.
find_uv() {
  # Trust the machine's own certificates, as curl does, so that this works behind a company's proxy.
  export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-1}
  for UV in uv "$ROOT/.venv-uv/bin/uv"; do
    "$UV" export --project "$ROOT" --frozen --quiet > /dev/null 2>&1 && return
  done
  say "Installing uv in .venv-uv"
  python3 -m venv --clear "$ROOT/.venv-uv" || die "needs python3 with venv (on Debian: apt-get install python3-venv)"
  "$ROOT/.venv-uv/bin/pip" install --quiet --disable-pip-version-check 'uv>=0.13,<0.14'
}

# find_python VERSIONS: pyenv's are looked at too, since its shims hide all but one.
find_python() {
  local folders
  folders=$(printf ':%s' "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin)
  PATH=$PATH$folders "$UV" python find --no-project --system "$1" 2> /dev/null
}

# quickest_python LAST_MINOR: the system's own if it will do, or else the range of versions that would. A distribution
# builds Python with profile-guided optimisation, and pyenv does not; the tests then take a third longer.
quickest_python() {
  local own=/usr/bin/python3
  if has_libpython "$own" && "$own" -c "
import os, sys, sysconfig
sys.exit(not (11 <= sys.version_info.minor <= $1 and os.path.exists(sysconfig.get_path('include') + '/Python.h')))"; then
    echo "$own"
  else
    echo ">=3.11,<3.$(($1 + 1))"
  fi 2> /dev/null
}

# sync_environment FOLDER UV_SYNC_FLAGS...: installs the locked packages in FOLDER, removing none.
# A new environment takes a Python that PYTHONS allows.
sync_environment() {
  local folder=$1 python=${PYTHONS:->=3.11,<3.14}
  [[ -x $folder/bin/python ]] && python=$folder/bin/python
  find_uv
  say "Installing the locked packages in $1"
  UV_PROJECT_ENVIRONMENT=$folder "$UV" sync --project "$ROOT" --locked --inexact --quiet --python "$python" "${@:2}"
}

# set_up_main_environment UV_SYNC_FLAGS...: .venv, as users have it: NumPy 2, and the server from `install-server`.
set_up_main_environment() {
  sync_environment "$ROOT/.venv" --group numpy2 "$@"
  UV=$UV "$ROOT/.venv/bin/python" -m filbert install-server >&2
}

# .venv-numpy1, with pandas 2. Only under NumPy 1 can the server from `install-server` run Python models other than
# filbert. It prefers Python 3.12, since the tracer reads bytecode, which differs with every release.
set_up_numpy1_environment() {
  local python
  find_uv
  python=$(find_python 3.12) && has_libpython "$python" || python=$(quickest_python 12)
  PYTHONS=$python sync_environment "$ROOT/.venv-numpy1" --group test-numpy1
  UV=$UV "$ROOT/.venv-numpy1/bin/python" -m filbert install-server >&2
}

# has_libpython PYTHON: Triton embeds Python, so it needs the shared library, which Debian packages apart from python3.
has_libpython() {
  "$1" -c '
import pathlib, sys, sysconfig
name = "libpython%d.%d.so.1.0" % sys.version_info[:2]
sys.exit(not any(pathlib.Path(sysconfig.get_config_var("LIBDIR")).glob(f"**/{name}")))'
}

is_installed() {
  case $1 in
    python3-venv) python3 -c 'import ensurepip' ;;
    libpython) has_libpython python3 ;;
    libgomp1) python3 -c 'import ctypes; ctypes.CDLL("libgomp.so.1")' ;;
    default-jdk-headless) javac -version ;;
    libjna-java) test -f /usr/share/java/jna.jar ;;
    *) command -v "$1" ;;
  esac > /dev/null 2>&1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian 12 has promtool only in the package of Prometheus itself, and installing that would start a service.
install_promtool() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" || exit
  { apt-get download -qq promtool 2> /dev/null || apt-get download -qq prometheus; } &&
    dpkg-deb --extract ./*.deb . && as_root install usr/bin/promtool /usr/local/bin
)

# need_system_packages DEBIAN_NAME...: installs those that are missing, or says how to.
need_system_packages() {
  local package missing=() by_apt=()
  for package in "$@"; do
    is_installed "$package" && continue
    [[ $package == libpython ]] && package+=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    missing+=("$package")
    [[ $package == promtool ]] || by_apt+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  {
    as_root apt-get update -qq && as_root apt-get install -qq -y --no-install-recommends "${by_apt[@]}" &&
      if [[ ${missing[*]} == *promtool* ]]; then install_promtool; fi
  } || die "could not install ${missing[*]}; install these Debian packages, or your system's own, and run this again"
}

# Logs go to LOG_DIR, under names that start with RUN_ID so that no run overwrites another's.
start_logs() {
  export LOG_DIR=${LOG_DIR:-$ROOT/qa/logs}
  export RUN_ID=${RUN_ID:-$(date -u +%Y%m%dT%H%M%S)-$(od -An -N3 -tx1 /dev/urandom | tr -d ' ')}
  mkdir -p "$LOG_DIR"
  FAILED_STEPS=()
  declare -gA RUNNING_STEPS=()
}

# step NAME COMMAND...: runs and logs one step. A failure is noted for `finish`, and the next steps still run.
step() {
  local name=$1 began=$SECONDS
  say "$name"
  "${@:2}" 2>&1 | tee "$LOG_DIR/$RUN_ID-$name.log" || FAILED_STEPS+=("$name")
  say "$name took $((SECONDS - began)) s"
}

# step_aside NAME COMMAND...: a step that runs while the script goes on. Its lines are marked with its name.
step_aside() {
  (
    # Bash makes a background job deaf to Ctrl-C, and all that it starts would inherit that.
    trap - INT QUIT
    failures=${#FAILED_STEPS[@]}
    step "$@"
    ((${#FAILED_STEPS[@]} == failures))
  ) > >(sed --unbuffered "s/^/[$1] /") &
  RUNNING_STEPS[$1]=$!
}

wait_for_steps() {
  local name
  for name in "${!RUNNING_STEPS[@]}"; do
    wait "${RUNNING_STEPS[$name]}" || FAILED_STEPS+=("$name")
  done
  RUNNING_STEPS=()
}

finish() {
  wait_for_steps
  ((${#FAILED_STEPS[@]} == 0)) || die "failed: ${FAILED_STEPS[*]} (logs: $LOG_DIR/$RUN_ID-*)"
  say "Passed in $SECONDS s (logs: $LOG_DIR/$RUN_ID-*)"
}
