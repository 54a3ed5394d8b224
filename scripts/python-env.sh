#!/usr/bin/env bash
# Builds the Python environment that the demo, tests and benchmarks use: python-env.sh DIR
#
# conda-forge's CPU build of PyTorch is a small download, so micromamba is used
# where it exists. Otherwise, or with USE_PIP=1, it is a venv filled by pip.
set -euo pipefail

env_dir=${1:?usage: python-env.sh DIR}
# micromamba would take a path without a slash for the name of a global environment.
[[ $env_dir == /* ]] || env_dir=$PWD/$env_dir
here=$(cd "$(dirname "$0")" && pwd)

if [ ! -x "$env_dir/bin/python" ]; then
  if [ -z "${USE_PIP:-}" ] && command -v micromamba >/dev/null; then
    echo "Installing PyTorch from conda-forge into $env_dir (about a minute)" >&2
    micromamba create --yes --quiet --prefix "$env_dir" --override-channels --channel conda-forge \
      python=3.12 pip pytorch-cpu numpy scikit-learn >&2
  else
    echo "Installing PyTorch with pip into $env_dir (a large download on Linux)" >&2
    "${PYTHON:-python3}" -m venv "$env_dir"
  fi
fi
PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
  "$env_dir/bin/python" -m pip install --quiet --requirement "$here/requirements.txt" >&2
