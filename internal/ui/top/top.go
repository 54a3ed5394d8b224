// Package top shows a watcher full-screen in a terminal.
package top

import (
	"context"
	"os"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/spec"
)

const refreshPeriod = time.Second

type tab int

const (
	jobsTab tab = iota
	poolsTab
	searchesTab
)

// A place is what is being looked at: a tab's list, or a job or a search from it.
type place struct {
	tab    tab
	filter string
	job    spec.Handle
	// output counts through a job's processes. Stacks shows where its ranks are, once.
	output int
	stacks bool
	search string
	// order counts through the ways to sort a search's trials. Trial is one more than the id of the one that is open.
	order, trial int
}

func (p place) isList() bool { return p.job.ID == "" && p.search == "" }

// An action needs a yes to its question.
type action struct {
	question string
	do       func(context.Context) (outcome string, err error)
}

type (
	loaded struct {
		at     place
		turn   int
		screen screen
	}
	due  struct{ turn int }
	said string
)

type model struct {
	ctx           context.Context
	watcher       *monitor.Watcher
	width, height int

	at place
	// trail leads back, with each place's selection.
	trail []step
	// turn tells the present chain of loads from those for places that have been left.
	turn   int
	screen screen
	// cursor is the selected row's place, and top the first in view.
	cursor, top int

	typing  bool
	asking  *action
	message string
}

type step struct {
	at     place
	cursor int
}

// Run returns when the user quits or ctx ends, with the terminal as it was.
func Run(ctx context.Context, watcher *monitor.Watcher, keyboard, screen *os.File) error {
	m := &model{ctx: ctx, watcher: watcher}
	_, err := tea.NewProgram(m, tea.WithContext(ctx), tea.WithInput(keyboard), tea.WithOutput(screen), tea.WithoutSignalHandler(), tea.WithFPS(20)).Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (m *model) Init() tea.Cmd { return m.load() }

func (m *model) load() tea.Cmd {
	m.turn++
	at, turn, d := m.at, m.turn, drawer{m.ctx, m.watcher, m.width, m.height}
	return func() tea.Msg { return loaded{at, turn, d.draw(at)} }
}

func (m *model) visit(at place, cursor int) tea.Cmd {
	m.at, m.cursor, m.top, m.screen = at, cursor, 0, screen{head: []string{faint("loading")}}
	return m.load()
}

func (m *model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch message := message.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = message.Width, message.Height
		return m, m.load()
	case loaded:
		if message.turn != m.turn {
			break
		}
		// The selection stays with its row, so that a key never acts on one that has slid under it.
		if selected := m.selected(); selected.key != "" {
			if place := slices.IndexFunc(message.screen.rows, func(r row) bool { return r.key == selected.key }); place >= 0 {
				m.cursor = place
			}
		}
		if m.screen = message.screen; !m.at.stacks {
			return m, tea.Tick(refreshPeriod, func(time.Time) tea.Msg { return due{message.turn} })
		}
	case due:
		if message.turn == m.turn {
			return m, m.load()
		}
	case said:
		m.message = string(message)
	case tea.KeyPressMsg:
		return m, m.press(message)
	}
	return m, nil
}

func (m *model) selected() row {
	if m.cursor < len(m.screen.rows) {
		return m.screen.rows[m.cursor]
	}
	return row{}
}
