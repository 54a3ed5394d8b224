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
	"github.com/corral-ml/corral/internal/transport/mtls"
)

// SecretVariable holds the nodes' secret, where they share no home folder.
const SecretVariable = "CORRAL_RDZV_SECRET"

const secretRemedy = "every node needs the same ~/.config/corral/secret, or the same " + SecretVariable

func sharedKey() (mtls.Key, error) {
	secret := os.Getenv(SecretVariable)
	if secret == "" {
		var err error
		secret, err = secretAtHome()
		if err != nil {
			return mtls.Key{}, fmt.Errorf("%w; %s", err, secretRemedy)
		}
	}
	return mtls.KeyFrom(strings.TrimSpace(secret))
}

func secretAtHome() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(home, ".config", "corral", "secret")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createSecret(path); err != nil {
			return "", err
		}
	}
	secret, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o007 != 0 || strings.TrimSpace(string(secret)) == "" {
		return "", fmt.Errorf("%s is empty, or open to all users; remove it, and a new one is made", path)
	}
	return string(secret), nil
}

// createSecret may be called by all nodes at once. Only one can make the link, and its file is complete by then.
func createSecret(path string) error {
	draft := path + "." + rand.Text()
	defer os.Remove(draft)
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(draft, []byte(rand.Text()+"\n")))
	if err != nil {
		return err
	}
	err = os.Link(draft, path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.Sync(filepath.Dir(path))
}
