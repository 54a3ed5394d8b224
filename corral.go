// Package corral is the hook that lets a Go program be its own copy of Corral.
// See package runner to submit jobs, package train to run a training function, package actor to run actors,
// and package component to add components.
package corral

import (
	"os"

	"github.com/corral-ml/corral/internal/cli"
	"github.com/corral-ml/corral/internal/host/reexec"
	_ "github.com/corral-ml/corral/internal/sdkserver" // a Python driver starts this program as its SDK server
)

// Init must come first in the main function, or TestMain, of a program that
// submits jobs. A job's supervisors are copies of that program, and in them
// Init does their work and never returns.
func Init() { reexec.Dispatch() }

// Main calls Init, runs the corral command with the components and resources
// registered so far, and exits.
func Main() {
	Init()
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
