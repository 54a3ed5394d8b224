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
	// The metadata goes into manifests and batch scripts, so each value is cut to longestValue characters, and the
	// whole to mostBytes.
	longestValue, mostBytes = 120, 16 << 10
)

// Metadata turns a training's JSON config into app metadata that Of reads. It hides credentials and secrets.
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
		runes := []rune(value)
		if holdsSecret || credential.Is(field.Name, value) || credential.InText(value) {
			value = "***"
		} else if len(runes) > longestValue {
			// The digest keeps different values apart.
			value = fmt.Sprintf("%s… #%.3x", string(runes[:longestValue]), sha256.Sum256([]byte(value)))
		}
		size += len(field.Name) + len(value)
		if size > mostBytes {
			break
		}
		metadata[configPrefix+field.Name] = value
	}
	return metadata
}
