package spec

import "strings"

// A Handle names a submitted job. Its text form is scheduler://corral/id.
type Handle struct {
	Scheduler string
	ID        string
}

// ParseHandle reads scheduler://session/id. As in TorchX, the session may be
// anything and the id follows the last slash. It fails with a *HandleError.
func ParseHandle(text string) (Handle, error) {
	scheduler, rest, _ := strings.Cut(text, "://")
	slash := strings.LastIndexByte(rest, '/')
	if scheduler == "" || slash < 0 || slash == len(rest)-1 {
		return Handle{}, &HandleError{Text: text}
	}
	return Handle{Scheduler: scheduler, ID: rest[slash+1:]}, nil
}

func (h Handle) String() string { return h.Scheduler + "://corral/" + h.ID }

// MarshalText implements encoding.TextMarshaler.
func (h Handle) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Handle) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHandle(string(text))
	return err
}
