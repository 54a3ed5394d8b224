package logs

import (
	"fmt"

	"github.com/corral-ml/corral/internal/text/units"
)

// wholeStream is the size of the gap that a stream leaves when it is dropped whole.
const wholeStream = -1

func droppedNotice(source Source, size int64) string {
	amount := "all"
	if size != wholeStream {
		amount = units.FormatBytes(size)
	}
	return fmt.Sprintf(
		"WARNING: output is missing: %s of the %s of %s (%s/%d, attempt %d) was dropped; -cfg max_log=SIZE keeps more",
		amount, source.Stream, source.Process(), source.Role, source.Replica, source.Attempt)
}

// gapWindow returns a Window whose one line says how much output was dropped.
func gapWindow(start, end, size int64) Window {
	amount := units.FormatBytes(end - start)
	text := fmt.Sprintf("[corral: %s of output was dropped here; -cfg max_log=SIZE keeps more]", amount)
	return Window{Start: start, End: end, Size: size, Lines: []Line{{start, text}}}
}
