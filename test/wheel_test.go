package test

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheWheelCarriesTheSDKAndAStaticBinary(t *testing.T) {
	u := newUser(t)
	if output, err := exec.Command("python", "-m", "build", "--wheel", "--no-isolation", "--outdir", u.dir, "..").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	u.command("sh", "-c", "python -m venv --without-pip fresh && python -m pip --python fresh/bin/python install --no-index --no-deps corral-*.whl").start().exits(0)

	installed := filepath.Join(u.dir, "fresh/bin")
	binary, err := elf.Open(installed + "/corral")
	u.check(err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the binary is dynamically linked")
	}
	sdk := u.command(installed+"/python", "-c", "import corral; print('corral version', corral.__version__)").start().exits(0)
	u.matches(&u.command(installed+"/corral", "--version").start().exits(0).stdout, "^"+sdk.stdout.String())
	u.matches(&u.command(installed+"/corral", "run", "utils.echo").start().exits(0).stdout, "^hello world$")
}
