// Package home finds the folders that hold Corral's state and its sockets.
package home

import (
	"fmt"
	"os"
	"path/filepath"
)

// Dir returns $CORRAL_HOME, or "corral" in the XDG state folder, as an
// absolute path. It creates nothing.
func Dir() (string, error) {
	if dir := os.Getenv("CORRAL_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "corral"), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set CORRAL_HOME to a folder for Corral's state", err)
	}
	return filepath.Abs(filepath.Join(user, ".local", "state", "corral"))
}
