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
	// shownFailures is how many get a line of their own.
	shownFailures = 3
)

func newStatus(output io.Writer) *terminal.Status {
	return terminal.NewStatus(cmp.Or[io.Writer](output, os.Stderr))
}

// progress shows how a search is going.
type progress struct {
	*driver
	stop, stopped chan struct{}

	// It has seen that many endings, of which those from inherited are this run's.
	seen, inherited, failures int
	// best words the best so far. Ranking takes a while in a large search, and is not done again before due.
	best string
	due  time.Time
}

func (d *driver) showProgress() *progress {
	l := d.ledger
	p := &progress{driver: d, stop: make(chan struct{}), stopped: make(chan struct{})}
	l.status.Say(look(l, p.opening))
	go func() {
		defer close(p.stopped)
		said, line := time.Now(), ""
		for ticks := time.Tick(redrawPeriod); ; {
			select {
			case <-p.stop:
				return
			case <-ticks:
			}
			share, counts, best := p.look()
			if l.status.OnTerminal() {
				l.status.Show(terminal.Bar(share) + counts + best)
			} else if time.Since(said) >= linePeriod && counts != line {
				said, line = time.Now(), counts
				l.status.Say(counts + best)
			}
		}
	}()
	return p
}

func (p *progress) opening() string {
	l := p.ledger
	p.inherited = len(l.endings)
	text := "started the search " + l.name
	if ended := len(l.models) - len(l.queue); !p.isNew {
		text = fmt.Sprintf("resumed the search %s after %s", l.name, units.Count(ended, "trial"))
	}
	if l.MaxTrials == 0 && l.MaxDuration == 0 && p.record.Custom == nil {
		text += "; it has no budget, so it goes on until it is interrupted or its space is used up"
	}
	return text
}

// look tells of new failures, and returns the share of the budget that is used, or -1, and two parts of a line.
func (p *progress) look() (share float64, counts, best string) {
	l := p.ledger
	var news []string
	defer func() {
		for _, text := range news {
			l.status.Say(text)
		}
	}()
	l.mu.Lock()
	defer l.mu.Unlock()
	for m := range l.ended(p.seen) {
		if m.State == Failed && m.ending >= p.inherited {
			if p.failures++; p.failures <= shownFailures {
				news = append(news, fmt.Sprintf("trial %d %s", m.ID, m.Cause.Message))
			}
		}
	}
	p.seen = len(l.endings)
	done := l.used()
	if share, counts = -1, fmt.Sprint(done); l.MaxTrials > 0 {
		share, counts = float64(done)/float64(l.MaxTrials), fmt.Sprintf("%d/%d", done, l.MaxTrials)
	}
	if counts += " trials"; l.MaxDuration > 0 {
		share = max(share, float64(l.now())/float64(l.MaxDuration))
	}
	for _, state := range []State{Running, Stopped, Failed} {
		if count := l.counts[state]; count > 0 {
			counts += fmt.Sprintf(", %d %s", count, state)
		}
	}
	if began := time.Now(); began.After(p.due) {
		ranking := l.rank(l.goal)
		p.best, p.due = "", time.Now().Add(100*time.Since(began))
		if id := ranking.best(); id >= 0 {
			p.best = "; best " + ranking.describe(l.models[id])
		}
	}
	return share, counts, ", " + l.now().Round(time.Second).String() + p.best
}

func (p *progress) finish() {
	close(p.stop)
	<-p.stopped
	p.look()
	p.ledger.status.Show("")
	if !p.stillborn() {
		p.ledger.status.Say(look(p.ledger, func() string { return p.ledger.summary(p.record.Options, p.setup.goal, p.ledger.rank(p.setup.goal)) }))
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
