package search

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/internal/text/units"
)

const (
	redrawPeriod = 100 * time.Millisecond
	// Off a terminal, progress is a line at most each linePeriod.
	linePeriod = 15 * time.Second
	// shownFailures is how many failed trials get a line of their own.
	shownFailures = 3
)

func newStatus(output io.Writer) *terminal.Status {
	return terminal.NewStatus(cmp.Or[io.Writer](output, os.Stderr))
}

// progress shows how a search is going.
type progress struct {
	*driver
	stop, stopped chan struct{}

	// seen counts the endings that it has looked at, or that are from earlier runs.
	seen, failures int
	// best describes the best trial so far. Ranking is slow in a large search, so it is not redone before due.
	best string
	due  time.Time
}

func (d *driver) showProgress() *progress {
	c := d.controller
	p := &progress{driver: d, stop: make(chan struct{}), stopped: make(chan struct{})}
	c.status.Say(withLock(c, p.opening))
	go func() {
		defer close(p.stopped)
		said, line := time.Now(), ""
		for ticks := time.Tick(redrawPeriod); ; {
			select {
			case <-p.stop:
				return
			case <-ticks:
			}
			share, counts, best := p.update()
			if c.status.OnTerminal() {
				c.status.Show(terminal.Bar(share) + counts + best)
			} else if time.Since(said) >= linePeriod && counts != line {
				said, line = time.Now(), counts
				c.status.Say(counts + best)
			}
		}
	}()
	return p
}

func (p *progress) opening() string {
	c := p.controller
	p.seen = len(c.endings)
	text := "started the search " + c.name
	if !p.isNew {
		ended := len(c.models) - len(c.queue)
		text = fmt.Sprintf("resumed the search %s after %s", c.name, units.Count(ended, "trial"))
	}
	if c.MaxTrials == 0 && c.MaxDuration == 0 && p.record.Custom == nil {
		text += "; it has no budget, so it goes on until it is interrupted or its space is used up"
	}
	return text
}

// update prints new failures. It returns the share of the budget that is used, or -1, and the two parts of the status
// line.
func (p *progress) update() (share float64, counts, best string) {
	c := p.controller
	var news []string
	defer func() {
		for _, text := range news {
			c.status.Say(text)
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.ended(p.seen) {
		if m.State == Failed {
			p.failures++
			if p.failures <= shownFailures {
				news = append(news, fmt.Sprintf("trial %d %s", m.ID, m.Cause.Message))
			}
		}
	}
	p.seen = len(c.endings)
	done := c.used()
	share, counts = -1, fmt.Sprint(done)
	if c.MaxTrials > 0 {
		share, counts = float64(done)/float64(c.MaxTrials), fmt.Sprintf("%d/%d", done, c.MaxTrials)
	}
	counts += " trials"
	if c.MaxDuration > 0 {
		share = max(share, float64(c.now())/float64(c.MaxDuration))
	}
	for _, state := range []State{Running, Stopped, Failed} {
		if count := c.counts[state]; count > 0 {
			counts += fmt.Sprintf(", %d %s", count, state)
		}
	}
	if began := time.Now(); began.After(p.due) {
		ranking := c.rank(c.goal)
		p.best, p.due = "", time.Now().Add(100*time.Since(began))
		if id := ranking.best(); id >= 0 {
			p.best = "; best " + ranking.describe(c.models[id])
		}
	}
	return share, counts, ", " + c.now().Round(time.Second).String() + p.best
}

func (p *progress) finish() {
	close(p.stop)
	<-p.stopped
	p.update()
	c := p.controller
	c.status.Show("")
	if !p.failedToStart() {
		c.status.Say(withLock(c, func() string { return c.summary(p.record.Options, c.goal, c.rank(c.goal)) }))
	}
}

// String returns the params for people, as in "lr=0.00123 layers=3".
func (p Params) String() string {
	var words []string
	for _, field := range p.fields() {
		words = append(words, field.Name+"="+field.Brief())
	}
	return strings.Join(words, " ")
}
