package protocol

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// RoleName is the name of a pool's one role.
const RoleName = "pool"

// Settings are a pool's own, beside what its role says. They are the role's argument.
type Settings struct {
	// Lasting keeps the pool when it has no driver. Otherwise it waits Lease for one that has vanished.
	Lasting bool          `json:"lasting,omitempty"`
	Lease   time.Duration `json:"lease,omitempty"`
	// Resources are each node's, beside its role's.
	Resources Amounts `json:"resources,omitempty"`
	// Local says that the nodes share one machine. Borrowed are its GPUs, which the
	// first node claims only while actors use them.
	Local    bool         `json:"local,omitempty"`
	Borrowed []gpu.Device `json:"borrowed,omitempty"`
}

// Args returns the settings as a role's arguments.
func (s Settings) Args() ([]string, error) {
	text, err := json.Marshal(s)
	// No macro can then hide in a resource's name.
	return []string{strings.ReplaceAll(string(text), "$", `\u0024`)}, err
}

// SettingsOf reads what Args wrote.
func SettingsOf(role spec.Role) (s Settings, err error) {
	if err = json.Unmarshal([]byte(strings.Join(role.Args, "")), &s); err != nil {
		err = fmt.Errorf("%s is started by corral pool start: %w", workload.PoolEntrypoint, err)
	}
	return s, err
}
