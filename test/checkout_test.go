//go:build slow || clusters

package test

import (
	"os"
	"regexp"
	"strings"
)

// inCheckout runs a command as whoever runs the tests, whose caches spare Go minutes of work.
func (u *user) inCheckout(args ...string) string {
	u.Helper()
	c := u.command(args[0], args[1:]...)
	c.Dir, c.Env = "..", os.Environ()
	if err := c.Run(); err != nil { // with no limit, since the caches may be empty
		u.Fatalf("%v: %v\n%s%s", args, err, &c.stdout, &c.stderr)
	}
	return strings.TrimSpace(c.stdout.String())
}

// goInstall installs Corral as Go does where there is a C compiler, which is dynamically linked.
func (u *user) goInstall(bin string) {
	u.inCheckout("env", "GOBIN="+bin, "CGO_ENABLED=1", "go", "install", "./cmd/corral")
}

// obey runs the command that a refusal ends with.
func (u *user) obey(refusal string) {
	u.Helper()
	advice := regexp.MustCompile(`CGO_ENABLED=0 GOOS=linux .*`).FindString(refusal)
	if advice == "" {
		u.Fatalf("no command in: %s", refusal)
	}
	u.inCheckout("sh", "-c", advice)
}
