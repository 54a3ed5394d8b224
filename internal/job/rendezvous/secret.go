package rendezvous

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/transport/wire"
)

// SecretVariable holds the nodes' secret, where they share no home folder.
const SecretVariable = "CORRAL_RDZV_SECRET"

const secretRemedy = "every node needs the same ~/.config/corral/secret, or the same " + SecretVariable

func sharedKey() (wire.Key, error) {
	secret := os.Getenv(SecretVariable)
	if secret == "" {
		var err error
		if secret, err = secretAtHome(); err != nil {
			return wire.Key{}, fmt.Errorf("%w; %s", err, secretRemedy)
		}
	}
	return wire.KeyFrom(strings.TrimSpace(secret))
}

func secretAtHome() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(home, ".config", "corral", "secret")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		// Nodes may all come here at once. Only one link can be made, and its file is whole by then.
		draft := path + "." + rand.Text()
		defer os.Remove(draft)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(draft, []byte(rand.Text()+"\n"))); err != nil {
			return "", err
		} else if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		if err := atomicfile.Sync(filepath.Dir(path)); err != nil {
			return "", err
		}
	}
	secret, err := os.ReadFile(path)
	if info, _ := os.Stat(path); err == nil && (info == nil || info.Mode()&0o007 != 0 || len(strings.TrimSpace(string(secret))) == 0) {
		err = fmt.Errorf("%s is empty, or open to all users; remove it, and a new one is made", path)
	}
	return string(secret), err
}
