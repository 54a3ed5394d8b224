package test

import (
	"os"
	"path/filepath"
	"testing"
)

// withTMPDIR gives the user one that is short enough for sockets.
func (u *user) withTMPDIR() *user {
	dir, err := os.MkdirTemp("/tmp", "t") // a test's own is too long
	u.check(err)
	u.env = append(u.env, "TMPDIR="+dir)
	u.Cleanup(func() {
		if left, _ := filepath.Glob(dir + "/corral-*"); len(left) > 0 {
			u.Errorf("left %v in TMPDIR", left)
		}
		u.check(os.RemoveAll(dir))
	})
	return u
}

func TestAJobGoesOnWhenTMPDIRIsCleaned(t *testing.T) {
	u := newUser(t, "job.py", `
import os, pathlib, shutil, time
from corral import train

def wait_for_the_test():
    pathlib.Path("waiting").write_text("yes")
    while not os.path.exists("seen"):
        time.sleep(0.01)

def save(step):
    os.makedirs("out", exist_ok=True)
    pathlib.Path("out/step").write_text(str(step))
    train.report({"step": step}, checkpoint="out", background=True)
    return pathlib.Path(train.get_checkpoint(), "step").read_text()

print("private", oct(os.stat(os.path.dirname(os.environ["CORRAL_DESK"])).st_mode & 0o777))
if os.environ["CORRAL_ATTEMPT"] == "0":
    save(1)
    shutil.rmtree(os.environ["TMPDIR"])
    save(2)
    wait_for_the_test()
    raise ValueError("the true cause")
print("resumed", pathlib.Path(train.get_checkpoint(), "step").read_text(), "saved", save(3))
`).withTMPDIR()
	run := u.start("run", "-j", "1", "--max_retries", "1", "--preload", "json", "job.py")
	u.awaitFiles("waiting")
	u.matches(&u.corral(0, "stacks", "last").stdout, "wait_for_the_test")
	u.write("seen", "")
	u.matches(&run.exits(0).stdout, "private 0o700", "resumed 2 saved 3")
	u.matches(&run.stderr, "corral: .*raised ValueError: the true cause")
}

func TestAPoolGoesOnWhenTMPDIRIsCleaned(t *testing.T) {
	u := newUser(t, "driver.py", `
import os, shutil, corral
@corral.remote_class
class Echo:
    def echo(self, value):
        return value
    def ask(self, other):
        return other.echo(42)
corral.connect()
first = Echo()
first.echo(1)
shutil.rmtree(os.environ["TMPDIR"])
print(Echo().ask(first), len(first.echo(bytes(1 << 20))))
`).withTMPDIR()
	u.matches(&u.python("driver.py").start().exits(0).stdout, "^42 1048576$")
}
