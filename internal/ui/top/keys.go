package top

import (
	"cmp"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
)

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	name, asked := key.String(), m.confirming
	m.message, m.confirming = "", nil
	switch {
	case name == "ctrl+c":
		return tea.Quit
	case name == "ctrl+z":
		return tea.Suspend
	case asked != nil && name == "y":
		m.message = "working"
		return func() tea.Msg {
			outcome, err := asked.do(m.ctx)
			if err != nil {
				return outcomeMsg(err.Error())
			}
			return outcomeMsg(outcome)
		}
	case asked != nil:
		return nil
	case m.typing:
		return m.typeFilter(key)
	}
	page := max(m.visibleRows()-1, 1)
	moves := map[string]int{
		"down": 1, "j": 1, "up": -1, "k": -1, "pgdown": page, "space": page, "pgup": -page,
		"end": len(m.screen.rows), "G": len(m.screen.rows), "home": -len(m.screen.rows), "g": -len(m.screen.rows),
	}
	if by, isMove := moves[name]; isMove {
		last := len(m.screen.rows) - 1
		if m.selected().key == "" { // text scrolls, and has no selection
			last = len(m.screen.rows) - m.visibleRows()
		}
		m.cursor = max(min(m.cursor+by, last), 0)
		return nil
	}
	m.confirming = cmp.Or(m.selected().actions[name], m.screen.actions[name])
	return m.navigate(name)
}

func (m *model) navigate(key string) tea.Cmd {
	switch at, inJob := m.at, m.at.job.ID != "" && !m.at.stacks; {
	case key == "q":
		return tea.Quit
	case key == "1" || key == "2" || key == "3":
		m.history = nil
		return m.visit(place{tab: tab(key[0] - '1')}, 0)
	case key == "tab":
		m.history = nil
		return m.visit(place{tab: (at.tab + 1) % (searchesTab + 1)}, 0)
	case key == "/" && at.isList():
		m.typing = true
	case key == "enter" && m.selected().opens != nil:
		m.history = append(m.history, historyEntry{at, m.cursor})
		return m.visit(*m.selected().opens, 0)
	case key == "s" && inJob:
		m.history, at.stacks = append(m.history, historyEntry{at, m.cursor}), true
		return m.visit(at, 0)
	case (key == "right" || key == "left") && inJob:
		m.at.output += map[string]int{"right": 1, "left": -1}[key]
		return m.load()
	case key == "o" && at.search != "" && at.trial == 0:
		at.order++
		return m.visit(at, 0)
	case (key == "esc" || key == "backspace") && len(m.history) > 0:
		back := m.history[len(m.history)-1]
		m.history = m.history[:len(m.history)-1]
		return m.visit(back.at, back.cursor)
	case key == "esc" && at.filter != "":
		return m.visit(place{tab: at.tab}, 0)
	}
	return nil
}

func (m *model) typeFilter(key tea.KeyPressMsg) tea.Cmd {
	switch key.String() {
	case "enter":
		m.typing = false
	case "esc":
		m.typing, m.at.filter = false, ""
	case "backspace":
		_, size := utf8.DecodeLastRuneInString(m.at.filter)
		m.at.filter = m.at.filter[:len(m.at.filter)-size]
	default:
		m.at.filter += key.Text
	}
	return m.load()
}
