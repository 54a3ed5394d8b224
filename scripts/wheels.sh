#!/usr/bin/env bash
# Builds the wheels for Linux and macOS on amd64 and arm64, from any of those: wheels.sh [DIR]
#
# Each can submit to clusters of both architectures. It needs Go, and a python with build and hatchling.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
for system in linux darwin; do
  for arch in amd64 arm64; do
    GOOS=$system GOARCH=$arch CORRAL_AGENTS=amd64,arm64 \
      "${PYTHON:-python}" -m build --wheel --no-isolation --outdir "${1:-$root/dist}" "$root"
  done
done
