#!/usr/bin/env bash
# Gets the browser and the terminal that the dashboard is tested in, unless they are on PATH: viewers.sh PYTHON_ENV
set -euo pipefail

env_dir=$(cd "${1:?usage: viewers.sh PYTHON_ENV}" && pwd)
missing=()
for program in chromium tmux; do
  command -v "$program" >/dev/null || missing+=("$program")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" fonts-dejavu-core >/dev/null
  exit 0
fi
command -v chromium >/dev/null || "$env_dir/bin/python" -m playwright install chromium
if ! command -v tmux >/dev/null; then
  command -v micromamba >/dev/null || { echo "the tests need tmux; install it, or micromamba" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$env_dir/tmux" --override-channels --channel conda-forge tmux
  ln -s ../tmux/bin/tmux "$env_dir/bin/tmux"
fi
