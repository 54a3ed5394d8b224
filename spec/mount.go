package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/suggest"
)

// A MountType says what a Mount's source is.
type MountType string

// The mount types.
const (
	BindMount   MountType = "bind"   // a path on the host
	VolumeMount MountType = "volume" // a named volume
	DeviceMount MountType = "device" // a device file on the host
)

// A Mount makes Src appear at Dst in a replica.
type Mount struct {
	Type     MountType `json:"type"`
	Src      string    `json:"src"`
	Dst      string    `json:"dst"`
	ReadOnly bool      `json:"read_only,omitempty"`
	// Permissions holds some of "rwm", for a device.
	Permissions string `json:"permissions,omitempty"`
}

// mountKeys maps each spelling of a key to the usual one.
var mountKeys = map[string]string{
	"type": "type", "src": "src", "source": "src", "dst": "dst", "destination": "dst", "target": "dst",
	"readonly": "readonly", "read_only": "readonly", "perm": "perm",
}

// ParseMounts reads a comma-separated list in which each "type=" opens a mount:
// "type=bind,src=/h,dst=/c,readonly,type=device,src=/dev/x,perm=rw". In a bind
// source, a leading "~" stands for home.
func ParseMounts(text, home string) ([]Mount, error) {
	var mounts []Mount
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		key, value, hasValue := strings.Cut(item, "=")
		switch mountKeys[key] {
		case "":
			hint := suggest.Hint(key, slices.Collect(maps.Keys(mountKeys)))
			return nil, fmt.Errorf("unknown mount key %q; %s", key, hint)
		case "type":
			mounts = append(mounts, Mount{Type: MountType(value)})
			continue
		case "readonly":
			if !hasValue {
				value = "true"
			}
		}
		if len(mounts) == 0 {
			return nil, fmt.Errorf("a mount starts with type=bind, type=volume or type=device, not with %q", item)
		}
		if err := mounts[len(mounts)-1].set(mountKeys[key], value); err != nil {
			return nil, fmt.Errorf("mount key %s: %w", key, err)
		}
	}
	for i := range mounts {
		mount := &mounts[i]
		if mount.Type == DeviceMount {
			mount.Dst, mount.Permissions = cmp.Or(mount.Dst, mount.Src), cmp.Or(mount.Permissions, "rwm")
		}
		if mount.Type == BindMount && (mount.Src == "~" || strings.HasPrefix(mount.Src, "~/")) {
			mount.Src = home + mount.Src[1:]
		}
		if err := mount.validate(); err != nil {
			return nil, err
		}
	}
	return mounts, nil
}

func (m *Mount) set(key, value string) (err error) {
	if key == "readonly" {
		m.ReadOnly, err = keyvalue.Bool(value)
		return err
	}
	field := map[string]*string{"src": &m.Src, "dst": &m.Dst, "perm": &m.Permissions}[key]
	if *field != "" {
		return errors.New("given twice; start each mount with type=")
	}
	*field = value
	return nil
}

func (m Mount) validate() error {
	types := []string{string(BindMount), string(VolumeMount), string(DeviceMount)}
	switch {
	case !slices.Contains(types, string(m.Type)):
		return fmt.Errorf("unknown mount type %q; %s", m.Type, suggest.Hint(string(m.Type), types))
	case m.Src == "" || m.Dst == "":
		return fmt.Errorf("a %s mount needs src= and dst=", m.Type)
	case m.Type == DeviceMount && m.ReadOnly:
		return errors.New("a device mount takes perm=r in place of readonly")
	case m.Type != DeviceMount && m.Permissions != "":
		return fmt.Errorf("a %s mount takes readonly in place of perm", m.Type)
	case strings.Trim(m.Permissions, "rwm") != "":
		return fmt.Errorf("mount perm %q may hold only r, w and m", m.Permissions)
	}
	return nil
}
