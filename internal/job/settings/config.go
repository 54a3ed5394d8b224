package settings

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

const (
	// configPrefix starts the keys of an app's metadata that hold its training's config.
	configPrefix = "config."
	// The metadata goes into manifests and batch scripts, so a value is cut to longestValue characters, and all to mostBytes.
	longestValue, mostBytes = 120, 16 << 10
)

// Metadata returns what Of reads a training's config from, given as JSON. It hides credentials and the role's secrets.
func Metadata(config json.RawMessage, role spec.Role) map[string]string {
	fields := reports.Fields(config)
	if text := string(config); fields == nil && !slices.Contains([]string{"", "null", "{}"}, text) {
		fields = []reports.Field{{Name: "config", Value: config}}
	}
	secrets := credential.MasksIn(role.Env)
	for _, name := range role.Secrets {
		secrets = append(secrets, credential.Masks(os.Getenv(name))...)
	}
	metadata, size := map[string]string{}, 0
	for _, field := range fields {
		value := field.Text()
		holdsSecret := slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(value, secret) })
		if holdsSecret || credential.Is(field.Name, value) || credential.InText(value) {
			value = "***"
		} else if all := []rune(value); len(all) > longestValue {
			value = fmt.Sprintf("%s… #%.3x", string(all[:longestValue]), sha256.Sum256([]byte(value))) // so that it still differs
		}
		if size += len(field.Name) + len(value); size > mostBytes {
			break
		}
		metadata[configPrefix+field.Name] = value
	}
	return metadata
}
