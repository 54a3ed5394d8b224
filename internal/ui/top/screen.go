package top

import (
	"cmp"
	"math"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/corral-ml/corral/internal/text/terminal"
)

// A screen has fixed head lines, above rows that scroll. All text in it has been made printable.
type screen struct {
	head []string
	rows []row
	// keys is the help line for this screen, and actions maps keys to what they do.
	keys    string
	actions map[string]*action
}

// A row with a key can be selected.
type row struct {
	text, key string
	opens     *place
	actions   map[string]*action
}

func (s *screen) addLines(lines ...string) {
	for _, line := range lines {
		s.rows = append(s.rows, row{text: line})
	}
}

func styled(codes, text string) string { return "\x1b[" + codes + "m" + text + "\x1b[m" }
func bold(text string) string          { return styled("1", terminal.Printable(text)) }
func faint(text string) string         { return styled("2", terminal.Printable(text)) }

// colours are from the terminal's own palette, so they suit a light or a dark one.
var colours = map[string]string{
	"running": "34", "alive": "34", "succeeded": "32", "trained": "32", "done": "32", "failed": "31", "dead": "31",
	"pending": "33", "queued": "33", "waiting": "33", "starting": "33", "interrupted": "33", "unknown": "33",
}

// table returns aligned lines, the first being the header. The last column takes what room is left.
func table(cells [][]string) []string {
	const widest = 36
	widths := make([]int, len(cells[0]))
	for _, line := range cells {
		for i := range line {
			line[i] = terminal.Printable(line[i])
			widths[i] = min(max(widths[i], ansi.StringWidth(line[i])), widest)
		}
	}
	lines := make([]string, len(cells))
	for n, line := range cells {
		for i, cell := range line {
			padding := ""
			if i < len(line)-1 {
				cell = ansi.Truncate(cell, widths[i], "…")
				padding = strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)+2)
			}
			if n > 0 && cells[0][i] == "STATE" {
				cell = styled(cmp.Or(colours[strings.ToLower(cell)], "2"), strings.ToLower(cell))
			}
			lines[n] += cell + padding
		}
	}
	lines[0] = faint(lines[0])
	return lines
}

// sparkline draws values in at most that many cells. Each cell shows the last value of its range.
func sparkline(values []float64, cells int) string {
	finite := slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) })
	cells = min(cells, len(values))
	if len(finite) == 0 {
		return ""
	}
	blocks, least, most := []rune("▁▂▃▄▅▆▇█"), slices.Min(finite), slices.Max(finite)
	line := make([]rune, cells)
	for i := range line {
		height := (values[(i+1)*len(values)/cells-1]/2 - least/2) / cmp.Or(most/2-least/2, 1)
		line[i] = '!'
		if height >= 0 && height <= 1 {
			line[i] = blocks[int(math.Round(height*float64(len(blocks)-1)))]
		}
	}
	return string(line)
}

// visibleRows is how many rows fit, below the tabs and the head and above the help.
func (m *model) visibleRows() int { return max(m.height-len(m.screen.head)-3, 1) }

func (m *model) View() tea.View {
	title := styled("1", "corral")
	for i, name := range []string{"1 Jobs", "2 Pools", "3 Searches"} {
		title += " " + styled(map[bool]string{true: "7", false: "0"}[tab(i) == m.at.tab], " "+name+" ")
	}
	if m.at.filter != "" {
		title += faint("  filter: " + m.at.filter)
	}
	lines, rows := append([]string{title, ""}, m.screen.head...), m.screen.rows
	if len(rows) > 0 {
		m.cursor = min(m.cursor, len(rows)-1)
	}
	m.top = max(min(m.top, m.cursor), m.cursor-m.visibleRows()+1)
	if m.selected().key == "" {
		m.top = m.cursor
	}
	for i := m.top; i < min(len(rows), m.top+m.visibleRows()); i++ {
		text := rows[i].text
		if i == m.cursor && rows[i].key != "" {
			text = styled("7", ansi.Strip(text)+strings.Repeat(" ", m.width))
			text = ansi.Truncate(text, max(m.width, ansi.StringWidth(rows[i].text)), "")
		}
		lines = append(lines, text)
	}
	lines = append(lines, make([]string, m.height)...)[:max(m.height-1, 0)]
	lines = append(lines, m.footer())
	for i := range lines {
		lines[i] = ansi.Truncate(lines[i], m.width, "…")
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	return view
}

func (m *model) footer() string {
	switch {
	case m.confirming != nil:
		return bold(m.confirming.question + " y/n")
	case m.typing:
		return bold("/"+m.at.filter) + faint("  enter keeps it, esc clears it")
	case m.message != "":
		return bold(m.message)
	case len(m.history) > 0:
		return faint(m.screen.keys + "esc back  q quit")
	}
	return faint(m.screen.keys + "/ filter  tab next  q quit")
}
