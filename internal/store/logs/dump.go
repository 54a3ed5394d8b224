package logs

import (
	"fmt"
	"io"
)

// WriteTo writes all that is kept of the file, with a line in the place of each part that was dropped.
func (f File) WriteTo(w io.Writer) (written int64, err error) {
	spans, err := spansOf(f.Path)
	t := streamReader{path: f.Path}
	defer t.close()
	for i := 0; i < len(spans) && err == nil; i++ {
		if i > 0 {
			notice := gapWindow(spans[i-1].end, spans[i].start, 0).Lines[0].Text
			n, _ := fmt.Fprintln(w, notice) // if this fails, so does the copy below
			written += int64(n)
		}
		var n int64
		n, err = io.Copy(w, io.NewSectionReader(&t, spans[i].start, spans[i].size()))
		written += n
	}
	return written, err
}
