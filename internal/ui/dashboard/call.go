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

// A call reads a request's parameters, and keeps the first thing that is wrong with them.
type call struct {
	*http.Request
	known []string
	err   error
}

func (c *call) refuse(format string, args ...any) {
	c.err = cmp.Or(c.err, monitor.Refuse(fmt.Errorf(format, args...)))
}

// check also refuses a parameter that has not been asked for.
func (c *call) check() error {
	for name := range c.URL.Query() {
		if !slices.Contains(c.known, name) {
			c.refuse("unknown parameter %q; %s", name, suggest.Hint(name, c.known))
		}
	}
	return c.err
}

func (c *call) text(name string) string {
	c.known = append(c.known, name)
	return c.URL.Query().Get(name)
}

func (c *call) choice(name string, options ...string) string {
	value := strings.ToLower(c.text(name))
	if value != "" && !slices.Contains(options, value) {
		c.refuse("%s cannot be %q; %s", name, value, suggest.Hint(value, options))
	}
	return value
}

func (c *call) flag(name string) bool { return c.choice(name, "true", "false") == "true" }

func (c *call) number(name string, usual, least int) int {
	if text := c.text(name); text != "" {
		return c.whole(name, text, least)
	}
	return usual
}

func (c *call) whole(name, text string, least int) int {
	number, err := strconv.Atoi(text)
	if err != nil || number < least {
		c.refuse("%s must be a whole number from %d, not %q", name, least, text)
	}
	return number
}

func (c *call) page() monitor.Page {
	const usualLimit, greatestLimit = 50, 1000
	page := monitor.Page{Offset: c.number("offset", 0, 0), Limit: c.number("limit", usualLimit, 1)}
	if page.Limit > greatestLimit {
		c.refuse("the limit is at most %d; use offset for the rest", greatestLimit)
	}
	return page
}

func (c *call) trial() int { return c.whole("a trial", c.PathValue("trial"), 0) }

func (c *call) handle() spec.Handle {
	return spec.Handle{Scheduler: c.PathValue("scheduler"), ID: c.PathValue("id")}
}
