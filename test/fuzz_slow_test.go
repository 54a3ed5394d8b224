//go:build slow

package test

import (
	"os"
	"os/exec"
	"testing"
)

func TestTheFuzzScriptReportsAHang(t *testing.T) {
	script, err := os.ReadFile("../scripts/fuzz.sh")
	u := newUser(t, "scripts/fuzz.sh", string(script), "go.mod", "module parser", "parser/parser_test.go", `
package parser

import (
	"testing"
	"time"
)

func FuzzSound(f *testing.F) { f.Fuzz(func(*testing.T, string) {}) }

func FuzzHanging(f *testing.F) {
	f.Add("a")
	f.Fuzz(func(_ *testing.T, text string) {
		if len(text) > 1 {
			time.Sleep(time.Hour)
		}
	})
}`)
	u.check(err)
	output, err := exec.Command(u.dir+"/scripts/fuzz.sh", "1s").CombinedOutput()
	if err == nil {
		t.Error("it has passed")
	}
	u.matches(string(output), `^ok +parser FuzzSound, \d+ inputs$`, `^FAIL parser FuzzHanging$`, "hung")
	u.only("parser/testdata/fuzz/FuzzHanging/*")
}
