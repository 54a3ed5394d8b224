version: "2"
run:
  build-tags: [slow, clusters]
linters:
  enable: [errorlint, gocritic, lll, misspell, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      # Where a failed close or removal matters, the code does not defer it.
      - linters: [errcheck]
        source: 'defer .*(\.Close|os\.Remove|os\.RemoveAll)\('
formatters:
  enable: [gofmt, goimports, golines]
  settings:
    golines:
      max-len: 120
      reformat-tags: false
    goimports:
      local-prefixes: [github.com/corral-ml/corral]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
