// Package versions checks the versions of Corral's stored formats, which docs/reference/formats.md describes.
//
// A version rises only when an older reader would misread the format. A change that such a reader can ignore, like a
// new field, keeps the version.
package versions

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
)

// A newerError reports a format that a later release has written. The data is not damaged, so it must be left as it is.
type newerError struct {
	what    string
	version int
}

func (n newerError) Error() string {
	return fmt.Sprintf("%s was written by a newer Corral (format %d); upgrade to read it", n.what, n.version)
}

// IsNewer reports whether err is a refusal by Check.
func IsNewer(err error) bool { return errors.As(err, new(newerError)) }

// Check refuses a version above the newest that the reader knows. The error names the data by what.
func Check(what string, version, newest int) error {
	if version > newest {
		return newerError{what, version}
	}
	return nil
}

// Decode reads a JSON object whose "v" is its version. It checks the version first, since the rest of a newer object
// may have any shape.
func Decode(what string, data []byte, newest int, value any) error {
	version := gjson.GetBytes(data, "v")
	if err := Check(what, int(version.Int()), newest); err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return err
	}
	if version.Int() < 1 {
		return errors.New(`it has no version, "v"`)
	}
	return nil
}
