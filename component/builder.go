package component

import (
	"errors"
	"fmt"
	"strings"

	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

// A Builder is what a component's function has besides its options.
type Builder struct {
	typed    map[string]bool   // by flag, whether it is on the command line
	origins  map[string]string // by flag, where the default that was used is written
	warnings []string
}

// Warnf tells the user of something that will not go as they may expect.
func (b *Builder) Warnf(format string, args ...any) {
	b.warnings = append(b.warnings, fmt.Sprintf(format, args...))
}

// locate adds to an error about a flag where its value was written, unless it was typed.
func (b *Builder) locate(flag string, err error) error {
	if origin := b.origins[flag]; err != nil && origin != "" {
		return fmt.Errorf("%s: %w", origin, err)
	}
	return err
}

// A Size is an amount of memory in megabytes. Its text form may have a unit, as in "1.5GiB".
type Size int

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	mb, err := units.ParseMB(string(text))
	*s = Size(mb)
	return err
}

// ResourceFlags adds -h, --cpu, --gpu and --memMB to the options that embed it.
type ResourceFlags struct {
	H     string `flag:"h" help:"a named resource for each replica; corral resources lists them"`
	CPU   int    `flag:"cpu" help:"CPUs for each replica, which set its thread counts"`
	GPU   *int   `flag:"gpu" help:"GPUs for each replica"`
	MemMB Size   `flag:"memMB" help:"memory limit for each replica, in megabytes or with a unit"`
}

// Resource returns what the flags ask for. A name wins over numbers, except over
// typed ones when the name was only a default. What is left unsaid comes from
// spec.DefaultResource.
func (b *Builder) Resource(f ResourceFlags) (resource spec.Resource, err error) {
	resource = spec.DefaultResource()
	if f.H != "" {
		resource, err = spec.NamedResource(f.H)
		if err != nil {
			return resource, b.locate("h", err)
		}
	}
	var overruled []string
	applies := func(flag string, given bool) bool {
		if f.H != "" && b.typed["h"] && b.typed[flag] {
			overruled = append(overruled, flags.Spell(flag))
		}
		return given && (f.H == "" || b.typed[flag] && !b.typed["h"])
	}
	if f.CPU < 0 || f.GPU != nil && *f.GPU < 0 {
		return resource, errors.New("--cpu and --gpu cannot be negative")
	}
	// As in TorchX, zero CPUs or memory means the default.
	if applies("cpu", f.CPU != 0) {
		resource.CPU, resource.Defaulted.CPU = f.CPU, false
	}
	if applies("gpu", f.GPU != nil) {
		resource.GPU, resource.Defaulted.GPU = *f.GPU, false
	}
	if applies("memMB", f.MemMB != 0) {
		resource.MemMB, resource.Defaulted.MemMB = int(f.MemMB), false
	}
	if len(overruled) > 0 {
		b.Warnf("-h %s wins over %s", f.H, strings.Join(overruled, " and "))
	}
	return resource, nil
}
