package wire

import (
	"crypto/tls"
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

func TestOnlyHoldersOfTheKeyAreHeard(t *testing.T) {
	ours, theirs := newKey(t), newKey(t)
	listener, err := ours.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for name, c := range map[string]struct {
		client Key
		heard  bool
	}{
		"the same key":           {ours, true},
		"another job's":          {theirs, false},
		"no certificate":         {Key{&tls.Config{InsecureSkipVerify: true}}, false},
		"another's, trusting us": {Key{&tls.Config{InsecureSkipVerify: true, Certificates: theirs.config.Certificates}}, false},
	} {
		go func() {
			if conn, err := c.client.Dial(t.Context(), listener.Addr().String()); err == nil {
				NewSender[string](conn).Send("hello")
				_ = conn.Close()
			}
		}()
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		if heard := <-Receive[string](conn) == "hello"; heard != c.heard {
			t.Errorf("%s: heard is %v", name, heard)
		}
		_ = conn.Close()
	}
}
