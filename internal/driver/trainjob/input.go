package trainjob

import (
	"errors"
	"fmt"
	"os"
)

// A training's input may hold secrets. Until the job has its own copy, it is in a file with no name, which the
// kernel frees however the driver ends. Its path is that of its descriptor.
const descriptorPath = "/dev/fd/%d"

// NewInput returns such a file, and its path in this process.
func NewInput(content []byte) (*os.File, string, error) {
	file, err := os.CreateTemp("", "corral-")
	if err != nil {
		return nil, "", err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(content)
	}
	if err != nil {
		return nil, "", errors.Join(err, file.Close())
	}
	return file, fmt.Sprintf(descriptorPath, file.Fd()), nil
}
