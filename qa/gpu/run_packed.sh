#!/usr/bin/env bash
# What qa/gpu/pack.sh packs as run.sh. It takes the arguments of qa/gpu/run.sh.
#
#   PYTHON    the machine's Python that has CuPy (default: python3)
#   CHECKOUT  a checkout to run instead of the packed one; it must hold a library that was built for this processor
set -euo pipefail

pack=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
own_python=$(echo "$pack"/python/bin/python3.*)
# The packed packages come first. After them come the machine's, for CuPy and CUDA's libraries.
search_path=$("${PYTHON:-python3}" - "$pack/packages" "${own_python##*python}" << 'END'
import site, sys, sysconfig

if (version := sysconfig.get_python_version()) != sys.argv[2]:
    sys.exit(f"this Python is {version}, but the pack is for {sys.argv[2]}; set PYTHON, or pack with --python {version}")
print("import site;", *(f"site.addsitedir({folder!r});" for folder in [sys.argv[1], *site.getsitepackages()]))
END
)

export LD_LIBRARY_PATH=$pack/python/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
"$own_python" -m venv --clear --without-pip "$pack/environment"
echo "$search_path" > "$(echo "$pack"/environment/lib/python3.*/site-packages)/packed.pth"

export PYTHON=$pack/environment/bin/python CASES=$pack/cases
export FILBERT_SERVER_DIR=$pack/server FILBERT_CACHE_DIR=$pack/timings
exec "${CHECKOUT:-$pack/checkout}/qa/gpu/run.sh" "$@"
