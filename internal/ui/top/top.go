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

// A place is what the user is looking at: a tab's list, or a job or a search from that list.
type place struct {
	tab    tab
	filter string
	job    spec.Handle
	// output selects the job's process whose log is shown. stacks shows the ranks' stacks, which are taken only once.
	output int
	stacks bool
	search string
	// order selects one of orders. trial is the id of the open trial plus one, or 0 if none is open.
	order, trial int
}

func (p place) isList() bool { return p.job.ID == "" && p.search == "" }

// An action runs only after the user has answered its question with y.
type action struct {
	question string
	do       func(context.Context) (outcome string, err error)
}

type (
	loadedMsg struct {
		at         place
		generation int
		screen     screen
	}
	refreshMsg struct{ generation int }
	outcomeMsg string
)

type model struct {
	ctx           context.Context
	watcher       *monitor.Watcher
	width, height int

	at place
	// history holds the places to go back to, each with its cursor.
	history []historyEntry
	// generation rises with each load, so that the results of earlier loads are ignored.
	generation int
	screen     screen
	// cursor is the index of the selected row, and top that of the first visible row.
	cursor, top int

	typing     bool
	confirming *action
	message    string
}

type historyEntry struct {
	at     place
	cursor int
}

// Run returns when the user quits or ctx ends, with the terminal as it was.
func Run(ctx context.Context, watcher *monitor.Watcher, keyboard, screen *os.File) error {
	m := &model{ctx: ctx, watcher: watcher}
	program := tea.NewProgram(m, tea.WithContext(ctx), tea.WithInput(keyboard), tea.WithOutput(screen),
		tea.WithoutSignalHandler(), tea.WithFPS(20))
	_, err := program.Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (m *model) Init() tea.Cmd { return m.load() }

func (m *model) load() tea.Cmd {
	m.generation++
	at, generation, d := m.at, m.generation, drawer{m.ctx, m.watcher, m.width, m.height}
	return func() tea.Msg { return loadedMsg{at, generation, d.draw(at)} }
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
	case loadedMsg:
		if message.generation != m.generation {
			break
		}
		// The selection follows its row, so that a key never acts on another row that has moved under the cursor.
		if selected := m.selected(); selected.key != "" {
			if i := slices.IndexFunc(message.screen.rows, func(r row) bool { return r.key == selected.key }); i >= 0 {
				m.cursor = i
			}
		}
		m.screen = message.screen
		if !m.at.stacks {
			return m, tea.Tick(refreshPeriod, func(time.Time) tea.Msg { return refreshMsg{message.generation} })
		}
	case refreshMsg:
		if message.generation == m.generation {
			return m, m.load()
		}
	case outcomeMsg:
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
