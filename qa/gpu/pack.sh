#!/usr/bin/env bash
# Usage: qa/gpu/pack.sh FOLDER [--python VERSION] [--without PACKAGE]...
#
# Packs all that qa/gpu/run.sh needs on a machine with a card, CuPy for CUDA 13 and no network, as files of under 60 MiB
# in FOLDER. They hold this checkout, a Python, the packages, the Triton server, compiled CPU kernels and trained models.
# It then rehearses the run from those files alone. On that machine:
#
#   cat part-* | tar xz && filbert-gpu/run.sh
#
#   --python   the version of the Python that has CuPy there, which must be installed here too (default: 3.12)
#   --without  a package that this Python has already, to make fewer parts; the rehearsal takes it from elsewhere
#
# Run ci/local/build.sh first: this uses its environment.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../ci/common.sh"
show_help_if_asked "$@"
folder='' version=3.12 without=()
while (($#)); do
  case $1 in
    --python) version=${2:?--python needs a version} && shift ;;
    --without) without+=("${2:?--without needs a package}") && shift ;;
    -*) die "unknown argument '$1' (see --help)" ;;
    *) folder=$1 ;;
  esac
  shift
done
[[ -n $folder ]] || die "expected a folder for the parts (see --help)"
mkdir "$folder" || die "the folder for the parts must be a new one"
folder=$(realpath "$folder")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pack=$scratch/filbert-gpu
mkdir -p "$pack/checkout"
cd "$ROOT"
find_uv
python=$(find_python "$version") || die "there is no Python $version here"

say "Packing the checkout, and Python $version with the shared library that Triton needs"
git ls-files -z --cached --others --exclude-standard -- . ':!tests/data' | tar c --null -T - | tar x -C "$pack/checkout"
cp qa/gpu/run_packed.sh "$pack/run.sh"
"$python" - "$pack/python" << 'END'
import shutil, sys, sysconfig
from pathlib import Path

target, name = Path(sys.argv[1]), f"python{sysconfig.get_python_version()}"
unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "tkinter", "ensurepip", "config-*", "*.opt-?.pyc")
shutil.copytree(sysconfig.get_path("stdlib"), target / "lib" / name, ignore=unused)
shutil.copy(next(Path(sysconfig.get_config_var("LIBDIR")).rglob(f"lib{name}.so.1.0")), target / "lib")
(target / "bin").mkdir()
shutil.copy(sys.executable, target / "bin" / name)
END

say "Packing the locked packages"
"$UV" export --frozen --quiet --no-hashes --no-emit-project --group test --group peers > "$scratch/locked.txt"
install=("$UV" pip install --quiet --python "$python" --link-mode copy --constraint "$scratch/locked.txt")
printf '%s\n' cupy-cuda13x cuda-toolkit nvidia-nvjitlink "${without[@]}" > "$scratch/left-out.txt"
"${install[@]}" --target "$pack/packages" --excludes "$scratch/left-out.txt" --requirement pyproject.toml \
  psutil 'tritonclient[http,grpc]' cuda-bindings nvforest-cu13

say "Packing the server, the CPU kernels for any processor, and the trained models"
export PYTHONPATH=$pack/checkout/src:$pack/checkout
UV=$UV .venv/bin/python -m filbert install-server --directory "$pack/server" > /dev/null
.venv/bin/python -c 'from filbert.runtime.native_library import find_library; find_library()'
FILBERT_BUILD_SETS=all .venv/bin/python -m filbert.engines.cpu.native.builder
OMP_NUM_THREADS=1 .venv/bin/python -m qa.gpu.cases "$pack/cases"

tar c -C "$scratch" --owner 0 --group 0 filbert-gpu | gzip | split --bytes 56M --numeric-suffixes - "$folder/part-"
rm -r "$pack"

say "Rehearsing from the parts"
"$UV" venv --quiet --python "$python" "$scratch/machine"
((${#without[@]} == 0)) || "${install[@]}" --prefix "$scratch/machine" --no-deps "${without[@]}"
cat "$folder"/part-* | tar xz -C "$scratch"
env -i HOME="$scratch" PATH="$scratch/machine/bin:/usr/bin:/bin" "$pack/run.sh" --rehearsal
du -h "$folder"/part-*
