module github.com/corral-ml/corral

go 1.26.8

require (
	github.com/agnivade/levenshtein v1.2.2
	github.com/kballard/go-shellquote v0.0.0-20180428030007-95032a82bc51
	github.com/spf13/cobra v1.10.2
	github.com/spf13/pflag v1.1.0
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/sys v0.51.0
	golang.org/x/term v0.49.0
)

require github.com/inconshreveable/mousetrap v1.1.0 // indirect
