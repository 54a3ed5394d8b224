package logs

import (
	"fmt"
	"strings"

	"github.com/corral-ml/corral/internal/text/units"
)

// WarnsOfGap reports whether a notice says that some output is lost.
func WarnsOfGap(notice string) bool { return strings.Contains(notice, "WARNING: output") }

// whole is the size of the gap that a stream leaves when it is dropped whole.
const whole = -1

func droppedNotice(source Source, size int64) string {
	amount := "all"
	if size != whole {
		amount = units.FormatBytes(size)
	}
	return fmt.Sprintf("WARNING: output is missing: %s of the %s of %s (%s/%d, attempt %d) was dropped; -cfg max_log=SIZE keeps more",
		amount, source.Stream, source.Process(), source.Role, source.Replica, source.Attempt)
}

// gapWindow stands for dropped output.
func gapWindow(start, end, size int64) Window {
	text := fmt.Sprintf("[corral: %s of output was dropped here; -cfg max_log=SIZE keeps more]", units.FormatBytes(end-start))
	return Window{Start: start, End: end, Size: size, Lines: []Line{{start, text}}}
}
