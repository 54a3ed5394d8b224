#!/usr/bin/env bash
# Installs the pinned golangci-lint as DIR/golangci-lint: golangci-lint.sh DIR
set -euo pipefail

version=2.12.2
mkdir -p "${1:?usage: golangci-lint.sh DIR}"
dir=$(cd "$1" && pwd)

# conda-forge's build takes seconds to fetch, and compiling it takes minutes.
if command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$dir/lint" --override-channels --channel conda-forge "golangci-lint=$version" >&2
  ln -sf lint/bin/golangci-lint "$dir/golangci-lint"
else
  GOBIN=$dir go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi
