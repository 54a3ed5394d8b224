//go:build clusters

package test

import (
	"os"
	"runtime"
	"testing"
)

// A dynamically linked command is in a Mac's position: it runs here, and could not in these images.
func TestDockerAndKubernetesGetTheAgentBesideACommandThatCannotTravel(t *testing.T) {
	t.Parallel()
	for name, adopt := range map[string]func(*user){
		"docker": func(u *user) {
			u.onDocker()
			u.write(".corralconfig", "[cli:run]\nscheduler = docker\n[docker]\nimage = busybox:test\n")
		},
		"kubernetes": func(u *user) { u.onKubernetes(false) },
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			adopt(u)
			bin := t.TempDir()
			u.goInstall(bin)
			u.program = t.TempDir() + "/corral" // as pipx installs it
			u.check(os.Symlink(bin+"/corral", u.program))
			u.obey(u.corral(2, "run", "true").stderr.String())
			u.matches(&u.run(0, "echo", "ran").stdout, "^ran$")
		})
	}
}

func TestKubernetesHoldsPodsToTheirAgentsArchitecture(t *testing.T) {
	u := newUser(t)
	u.onKubernetes(false)
	u.run(0, "true")
	u.matches(u.shell("admin get pods -o 'jsonpath={..nodeSelector}'"), `"kubernetes.io/arch":"`+runtime.GOARCH)
	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	u.matches(&u.corral(2, "run", "-cfg", "node_selector=kubernetes.io/arch:"+other, "true").stderr,
		"is not built for "+other+".* GOARCH="+other)
}
