package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/spec"
)

// params reads a request's parameters, and keeps the first error.
type params struct {
	*http.Request
	known []string
	err   error
}

func (p *params) refuse(format string, args ...any) {
	p.err = cmp.Or(p.err, monitor.Refuse(fmt.Errorf(format, args...)))
}

// check returns the first error. It also refuses any parameter that the route has not read.
func (p *params) check() error {
	for name := range p.URL.Query() {
		if !slices.Contains(p.known, name) {
			p.refuse("unknown parameter %q; %s", name, suggest.Hint(name, p.known))
		}
	}
	return p.err
}

func (p *params) text(name string) string {
	p.known = append(p.known, name)
	return p.URL.Query().Get(name)
}

func (p *params) choice(name string, options ...string) string {
	value := strings.ToLower(p.text(name))
	if value != "" && !slices.Contains(options, value) {
		p.refuse("%s cannot be %q; %s", name, value, suggest.Hint(value, options))
	}
	return value
}

func (p *params) flag(name string) bool { return p.choice(name, "true", "false") == "true" }

func (p *params) number(name string, fallback, least int) int {
	if text := p.text(name); text != "" {
		return p.parseInt(name, text, least)
	}
	return fallback
}

func (p *params) parseInt(name, text string, least int) int {
	number, err := strconv.Atoi(text)
	if err != nil || number < least {
		p.refuse("%s must be a whole number from %d, not %q", name, least, text)
	}
	return number
}

func (p *params) page() monitor.Page {
	const defaultLimit, maxLimit = 50, 1000
	page := monitor.Page{Offset: p.number("offset", 0, 0), Limit: p.number("limit", defaultLimit, 1)}
	if page.Limit > maxLimit {
		p.refuse("the limit is at most %d; use offset for the rest", maxLimit)
	}
	return page
}

func (p *params) trial() int { return p.parseInt("a trial", p.PathValue("trial"), 0) }

func (p *params) handle() spec.Handle {
	return spec.Handle{Scheduler: p.PathValue("scheduler"), ID: p.PathValue("id")}
}
