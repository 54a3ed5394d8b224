// Package atomicfile writes private files that readers see whole or not at all.
package atomicfile

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// Write replaces the file at path, so that it outlasts a crash of the machine.
func Write(path string, data []byte) error { return write(path, data, (*os.File).Sync) }

// WriteJSON is Write for a value's JSON form.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return Write(path, append(data, '\n'))
}

// Publish replaces the file at path without waiting for the disk. It suits
// files that mean nothing once their readers are gone.
func Publish(path string, data []byte) error {
	return write(path, data, func(*os.File) error { return nil })
}

func write(path string, data []byte, sync func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, sync(file), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
