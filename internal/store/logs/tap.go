package logs

import (
	"bytes"
	"io"

	"github.com/corral-ml/corral/spec"
)

// longestTapped is where a line that never ends is cut.
const longestTapped = 64 << 10

// Tap also writes all later output to stdout and stderr, in whole lines that start with prefix. A progress bar's
// carriage return ends a line too. A slow writer blocks the process.
func (c *Capture) Tap(prefix string, stdout, stderr io.Writer) {
	for name, s := range map[spec.Stream]*stream{spec.Stdout: c.out, spec.Stderr: c.err} {
		var unfinished []byte
		printer := &Printer{Stdout: stdout, Stderr: stderr, Prefix: func(Source) string { return prefix }}
		s.mu.Lock()
		s.tap = func(data []byte, last bool) {
			data = append(unfinished, data...)
			end := bytes.LastIndexAny(data, "\r\n") + 1
			if len(data) > end && (last || len(data)-end >= longestTapped) {
				data = append(data, '\n')
				end = len(data)
			}
			unfinished = bytes.Clone(data[end:])
			if end > 0 {
				_ = printer.Print(Chunk{Source: Source{Stream: name}, Data: data[:end]}) // the log still has the output
			}
		}
		s.mu.Unlock()
	}
}
