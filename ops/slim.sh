#!/usr/bin/env bash
# Usage: ops/slim.sh ENVIRONMENT
#
# Takes out of the small image's packages what filbert never uses.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"

python=$1/bin/python
cd "$("$python" -I -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"

rm -r pyarrow/{include,tests}
# Arrow's network clients, which pyarrow takes for optional.
rm -f pyarrow/*flight* pyarrow/libarrow_{s3,gcs,azure}.so* pyarrow/_{s3,gcs,azure}fs.*
find numpy scipy -type d -name tests -prune -exec rm -r {} +

# Treelite imports scipy.sparse alone. With no record of SciPy, an installer puts it back whole for whatever needs it.
rm -r scipy-*.dist-info scipy.libs
find scipy -mindepth 1 -maxdepth 1 -type d ! -name sparse ! -name '_*' -exec rm -r {} +

# Only these: strip can break a library that was patched after it was linked.
has_strip=$(command -v strip || true)
[[ -n $has_strip ]] || need_system_packages binutils
strip --strip-unneeded pyarrow/lib{arrow,arrow_compute,parquet}.so.*
[[ -n $has_strip ]] || apt-get purge -qq -y --auto-remove binutils

"$python" -I -c 'import pyarrow.compute, pyarrow.csv, pyarrow.dataset, pyarrow.parquet, treelite'
