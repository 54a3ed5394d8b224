package mtls

import (
	"crypto/tls"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func newKey(t *testing.T) Key {
	path := filepath.Join(t.TempDir(), "key")
	data, err := NewKey()
	if err != nil || os.WriteFile(path, data, 0o600) != nil {
		t.Fatal("cannot make a key", err)
	}
	key, err := LoadKey(path)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestOnlyPeersWithTheKeyAreAccepted(t *testing.T) {
	ours, theirs := newKey(t), newKey(t)
	trusting := &tls.Config{InsecureSkipVerify: true, Certificates: theirs.config.Certificates}
	listener, err := ours.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for name, c := range map[string]struct {
		client   Key
		accepted bool
	}{
		"the same key":           {ours, true},
		"another job's":          {theirs, false},
		"no certificate":         {Key{&tls.Config{InsecureSkipVerify: true}}, false},
		"another's, trusting us": {Key{trusting}, false},
	} {
		go func() {
			conn, err := c.client.Dial(t.Context(), listener.Addr().String())
			if err == nil {
				_, _ = io.WriteString(conn, "hello")
				_ = conn.Close()
			}
		}()
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(conn)
		if (string(got) == "hello") != c.accepted {
			t.Errorf("%s: received %q", name, got)
		}
		_ = conn.Close()
	}
}
