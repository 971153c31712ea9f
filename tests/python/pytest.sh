#!/usr/bin/env bash
# pytest.sh TESTS MODULE SITE [PYTHON]: runs tests that need MODULE on the package in SITE.
set -euo pipefail
python=${4-false}
has() { "$python" -c "import importlib.util as found, sys; sys.exit(not found.find_spec('$1'))"; }
if ! { [[ -d $3 ]] && has pytest && has "$2"; }; then
  echo "needs GYRE_PYTHON, with pytest and $2"
  exit 77
fi
PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$3 exec "$python" -m pytest -q -rs -p no:cacheprovider "$(dirname "$0")/$1"
