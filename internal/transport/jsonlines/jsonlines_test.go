package jsonlines

import (
	"bytes"
	"slices"
	"testing"
)

func TestAMessageThatIsCutShortEndsTheStream(t *testing.T) {
	var stream bytes.Buffer
	sender := NewSender[string](&stream)
	for _, message := range []string{"two\nlines", "second", "cut short"} {
		sender.Send(message)
	}
	stream.Truncate(stream.Len() - 3)
	var got []string
	for message := range Receive[string](&stream) {
		got = append(got, message)
	}
	if !slices.Equal(got, []string{"two\nlines", "second"}) {
		t.Errorf("got %q", got)
	}
}
