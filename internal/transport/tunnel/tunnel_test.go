package tunnel

import (
	"context"
	"errors"
	"io"
	"testing"
)

func TestAReaderGetsTheOutputAndThenTheCommandsError(t *testing.T) {
	for _, want := range []error{nil, errors.New("no such pod")} {
		conn := Through(func(_ context.Context, stdin io.Reader, stdout io.Writer) error {
			_, err := io.CopyN(stdout, stdin, 4)
			return errors.Join(err, want)
		})
		_, _ = conn.Write([]byte("ping"))
		got, err := io.ReadAll(conn)
		if string(got) != "ping" || !errors.Is(err, want) {
			t.Errorf("got %q and %v, want %v", got, err, want)
		}
		_ = conn.Close()
	}
}
