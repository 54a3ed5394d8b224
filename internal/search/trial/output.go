package trial

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

var (
	// outputLine matches a line of an actor's output, and captures it without the prefix that its node has added.
	outputLine  = regexp.MustCompile(`(?:\[[\w.]+ \d+\] )?([^\r\n]*)(\r\n|\r|\n|$)`)
	headingText = regexp.MustCompile(`--- output of trial ([\d,]+) ---$`)
)

// heading is the line that a worker prints on a stream before the task's first output there.
// It travels with that output, so it also divides the pool's log.
func (t Task) heading() string {
	var ids []string
	for _, one := range t.trials() {
		ids = append(ids, strconv.Itoa(one.ID))
	}
	return "--- output of trial " + strings.Join(ids, ",") + " ---\n"
}

// An outputRouter gives each trial its own part of the workers' output.
type outputRouter struct {
	// shown gets every line, after its trial's id.
	shown io.Writer
	log   func(trial int, text []byte)
	// owners holds the ids in each stream's latest heading.
	owners map[stream]string
}

type stream struct {
	instance uint64
	stderr   bool
}

func (s *outputRouter) take(m protocol.Message) {
	from := stream{m.Client, m.Flag}
	var shown, own []byte
	store := func() {
		for id := range strings.SplitSeq(s.owners[from], ",") {
			if trial, err := strconv.Atoi(id); err == nil && len(own) > 0 && s.log != nil {
				s.log(trial, own)
			}
		}
		own = nil
	}
	for _, match := range outputLine.FindAllSubmatch(m.Inline, -1) {
		line, text, end := match[0], match[1], match[2]
		heading := headingText.FindSubmatch(text)
		if heading != nil { // it may follow a line that the last trial left unfinished
			text = text[:len(text)-len(heading[0])]
			if len(text) == 0 {
				end = nil
			}
			line = fmt.Appendf(nil, "%s%s", text, end)
		}
		if owner := s.owners[from]; owner != "" && len(text) > 0 {
			line = fmt.Appendf(nil, "[trial %s] %s%s", owner, text, end)
		}
		shown, own = append(shown, line...), append(append(own, text...), end...)
		if heading != nil {
			store()
			s.owners[from] = string(heading[1])
		}
	}
	store()
	if len(shown) > 0 {
		_, _ = s.shown.Write(shown) // the pool's log has it too
	}
}
