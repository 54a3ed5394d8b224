//go:build slow

package test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestTheTutorialAndGuides follows each page as a reader would. It saves each block that begins with a file's name,
// runs the commands in each console block, and looks for the output that the page shows. Other blocks are not run.
func TestTheTutorialAndGuides(t *testing.T) {
	t.Parallel()
	pages := []string{"tutorial", "guides/frameworks", "guides/debugging", "guides/tuning", "guides/actors"}
	for _, name := range pages {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			page, err := os.ReadFile("../docs/" + name + ".md")
			u.check(err)
			commands := 0
			for _, block := range fenced.FindAllStringSubmatch(string(page), -1) {
				language, text := block[1], block[2]
				if file := namedFile.FindStringSubmatch(text); file != nil {
					u.write(file[1], text)
				}
				if language != "console" {
					continue
				}
				for _, transcript := range strings.Split("\n"+text, "\n$ ")[1:] {
					u.replay(transcript)
					commands++
				}
			}
			if commands == 0 {
				t.Error("the page has no console block")
			}
			u.awaitNoProcesses()
		})
	}
}

// replay runs a transcript's first line, which must succeed unless it ends in "# this fails". Each further line
// must match a different line of the output. Order is not checked, because stdout and stderr race.
func (u *user) replay(transcript string) {
	u.Helper()
	line, shown, _ := strings.Cut(transcript, "\n")
	shell := u.command("sh", "-c", "exec 2>&1\n"+line)
	shell.Env = u.python().Env
	code := shell.start().code()
	output := shell.stdout.String()
	u.Logf("$ %s\n%s", line, output)
	if (code != 0) != strings.HasSuffix(line, "# this fails") {
		u.Fatalf("%s: exit code %d", line, code)
	}
	printed := strings.Split(output, "\n")
	for want := range strings.Lines(shown) {
		if want == "...\n" {
			continue
		}
		i := slices.IndexFunc(printed, shownLine(want).MatchString)
		if i < 0 {
			u.Errorf("%s: the page shows %q, which was not printed", line, want)
			continue
		}
		printed = slices.Delete(printed, i, i+1)
	}
}

// varying lists what differs between runs: how a page spells it, after regexp.QuoteMeta, and what may be printed.
var varying = []struct {
	shown   *regexp.Regexp
	printed string
}{
	{regexp.MustCompile(`(\\\.){3}`), `.*`},
	{regexp.MustCompile(`/home/me(/corral-tutorial)?`), `/.*`},
	{regexp.MustCompile(`\blaptop\b`), `\S+`},
	{regexp.MustCompile(`\b([a-z][0-9]){3}[a-z]{2}\b`), `[a-z0-9]{8}`}, // the end of a job's id
	{regexp.MustCompile(`\b(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d\b`), `[-0-9: ]+`},
	{regexp.MustCompile(`\b\d+\\\.\ds\b`), `[0-9.ms]+`},
	{regexp.MustCompile(` {2,}`), ` +`},
}

func shownLine(line string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(strings.TrimSuffix(line, "\n"))
	for _, part := range varying {
		pattern = part.shown.ReplaceAllLiteralString(pattern, part.printed)
	}
	return regexp.MustCompile("^" + pattern + " *$")
}
