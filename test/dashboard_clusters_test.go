//go:build clusters

package test

import (
	"net/url"
	"path/filepath"
	"strings"
)

// browse opens a page through a forwarded port, as from a laptop, and runs Playwright's steps on it.
func (d dashboard) browse(path, steps string, args ...string) {
	d.user.Helper()
	origin, err := url.Parse(d.origin)
	d.user.check(err)
	script, err := filepath.Abs("sdk/browsing.py")
	d.user.check(err)
	d.user.python(append([]string{script, origin.Port(), path + "?" + d.token, steps}, args...)...).start().exits(0)
}

func init() {
	look := func(ui dashboard, job, pool string) {
		ui.browse(pathOf(job), `
expect(named(page, "img", "loss: 1 value, 0 restarts").locator("canvas")).to_be_visible()
expect(column(page, "Ranks", 4)).to_have_text([re.compile(r"\d [KM]iB")] * 2)
named(page, "searchbox", "Search the logs").fill("afar")
page.keyboard.press("Enter")
page.locator(".matches button").click()
expect(page.locator(".found")).to_have_text("hello from afar")
named(page, "button", "Take stacks").click()
expect(named(page, "region", "Stacks")).to_contain_text("train.py:6")
page.keyboard.press("2")
named(page, "link", args[0]).click()
expect(named(page, "table", "Nodes")).to_contain_text("0 reserved, 1 free")
page.go_back()
page.go_back()
confirm(page, "Cancel job")
expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")`, idOf(pool))
	}
	browsed["slurm"], browsed["kubernetes"] = look, look
}

// seesALostNode checks what the dashboard and the command line say of the survivor's pool, before and after it ends.
func (u *user) seesALostNode(replaced bool) {
	u.awaitFiles("recovered")
	const dead = `^4 +Worker +- +dead +1 .*its node`
	node := map[bool]string{false: "lost: ", true: `1 (CPU|free)`}[replaced]
	pool, ui := u.status("last").Handle.String(), u.dashboard()
	u.matches(&u.corral(0, "pool", "status").stdout, dead, `^1 +\S+ +.*`+node)
	ui.browse(strings.Replace(pathOf(pool), "jobs", "pools", 1), `
expect(named(page, "table", "Nodes").locator("tbody tr").last).to_contain_text(re.compile(args[0]))
expect(column(page, "Actors", 3)).to_have_text(["alive", "alive", "alive", "dead"])
expect(page.locator("tr.aside .bad")).to_have_text([re.compile(f"^actor {n} .*its node") for n in (2, 4)])
open("seen", "w").close()
expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")
expect(column(page, "Actors", 3)).to_have_text(["dead"])`, node)
	ui.stop()
	u.matches(&u.corral(0, "pool", "status", pool).stdout, dead)
}
