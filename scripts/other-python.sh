#!/usr/bin/env bash
# Builds an environment for the SDK's tests that need no PyTorch: other-python.sh VERSION|newest DIR
#
# The interpreter comes from conda-forge where micromamba exists, and otherwise from pyenv or PATH.
set -euo pipefail

version=${1:?usage: other-python.sh VERSION|newest DIR}
env_dir=$(realpath -m "${2:?usage: other-python.sh VERSION|newest DIR}")
[ ! -e "$env_dir/.ready" ] || exit 0

# installed prints the path of the interpreter that is wanted, among those on this machine.
installed() {
  local python found
  for python in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python $(compgen -c python3. | grep -x 'python3\.[0-9]*'); do
    found=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2], sys.executable)' 2>/dev/null) || continue
    if [[ $version == newest || $found == "$version "* ]]; then echo "$found"; fi
  done | sort -V | tail -1 | cut -d' ' -f2-
}

rm -rf "$env_dir"
if [ -z "${USE_PIP:-}" ] && command -v micromamba >/dev/null; then
  package=python=$version
  [ "$version" != newest ] || package=python
  micromamba create --yes --quiet --prefix "$env_dir" --override-channels --channel conda-forge "$package" pip >&2
else
  python=$(installed)
  [ -n "$python" ] || { echo "the tests need Python $version; install it, or micromamba" >&2; exit 1; }
  "$python" -m venv "$env_dir"
fi
PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
  "$env_dir/bin/python" -m pip install --quiet --only-binary :all: cloudpickle numpy pytest >&2
touch "$env_dir/.ready"
