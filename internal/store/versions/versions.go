// Package versions rules on the versions of what Corral keeps. docs/formats.md describes each format.
//
// A version rises when an older reader would misread the format. What that can pass over, such as a new field, leaves it alone.
package versions

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
)

// A newer is a format that a later release has written. It is no damage, so it must be left as it is.
type newer struct {
	what    string
	version int
}

func (n newer) Error() string {
	return fmt.Sprintf("%s was written by a newer Corral (format %d); upgrade to read it", n.what, n.version)
}

// IsNewer reports whether err is a refusal by Check.
func IsNewer(err error) bool { return errors.As(err, new(newer)) }

// Check refuses what has a version above the newest that its reader knows.
func Check(what string, version, newest int) error {
	if version > newest {
		return newer{what, version}
	}
	return nil
}

// Decode reads a JSON object whose "v" is its version. It looks at that first, since the rest of a newer one may have any shape.
func Decode(what string, data []byte, newest int, value any) error {
	version := gjson.GetBytes(data, "v")
	if err := Check(what, int(version.Int()), newest); err != nil {
		return err
	} else if err := json.Unmarshal(data, value); err != nil {
		return err
	} else if version.Int() < 1 {
		return errors.New(`it has no version, "v"`)
	}
	return nil
}
