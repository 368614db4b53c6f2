#!/usr/bin/env bash
# Usage: qa/check_oldest.sh PYTHON
#
# Holds filbert to the oldest release of each training library whose objects it loads. The dependency group `oldest`
# installs them, under Python 3.11: they have no wheels for a later one.
set -euo pipefail

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../ci/common.sh"
show_help_if_asked "$@"
(($# == 1)) || die "expected an interpreter (see --help)"

if "$1" -c 'import sys; sys.exit(sys.version_info[:2] == (3, 11))'; then
  say "This is not Python 3.11, so the oldest releases are not checked"
  exit
fi
OLDEST_RELEASES=1 "$1" -m pytest -q -ra -W ignore "$ROOT/tests/readers/test_oldest_releases.py"
