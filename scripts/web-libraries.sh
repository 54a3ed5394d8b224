#!/usr/bin/env bash
# Fetches the dashboard's libraries again, with their licences. They are committed, so that a build needs no Node.
set -euo pipefail

lib=$(cd "$(dirname "$0")/../internal/ui/dashboard/web" && pwd)/lib
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$lib" && mkdir "$lib" && cd "$work"

for package in preact@10.27.2 htm@3.1.1 uplot@1.6.32; do
  mkdir "${package%@*}"
  tar -xzf "$(npm pack --silent "$package")" -C "${package%@*}" --strip-components 1
  { echo "$package"; echo; cat "${package%@*}/LICENSE"; } >"$lib/${package%@*}.LICENSE"
done
# The page has no bundler and no inline script, so an import must be a path.
as_module() { sed -e 's|from"preact"|from"./preact.min.js"|' -e '/^\/\/# sourceMappingURL/d' "$1" >"$lib/$2"; }
as_module preact/dist/preact.module.js preact.min.js
as_module preact/hooks/dist/hooks.module.js hooks.min.js
as_module htm/dist/htm.module.js htm.min.js
{ cat uplot/dist/uPlot.iife.min.js; echo 'export default uPlot;'; } >"$lib/uplot.min.js"
cp uplot/dist/uPlot.min.css "$lib/uplot.min.css"
