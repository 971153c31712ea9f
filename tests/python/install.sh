#!/usr/bin/env bash
# install.sh SOURCE BUILD SITE [PYTHON]: makes a wheel with pip, and installs it into SITE. Downloads nothing.
# shellcheck source=tests/install/setup.sh
source "$(dirname "$0")/../install/setup.sh"
site=$3
python=${4-false}
rm -rf "$site"
"$python" -c 'import nanobind, scikit_build_core' || { echo "needs GYRE_PYTHON and scikit-build-core" && exit 77; }

CMAKE_CXX_COMPILER_LAUNCHER=$reuse_objects CMAKE_ARGS="-DGYRE_CUDA=OFF ${without_lab[*]}" \
  "$python" -m pip wheel --no-build-isolation --no-deps --no-index "$source"
"$python" -m pip install --no-deps --no-index --target "$site" gyre_optim-*.whl
[[ $(cd "$site" && echo *) =~ ^gyre_optim\ gyre_optim-[0-9.]+dist-info$ ]]
