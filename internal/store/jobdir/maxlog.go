package jobdir

import (
	"cmp"

	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

const defaultMaxLog = "1GiB"

// MaxLogOption is a run option of every scheduler.
var MaxLogOption = spec.RunOption{
	Name: "max_log", Type: spec.StringOption,
	Help: "the most output to keep for each replica; past it, the middle is dropped (default " + defaultMaxLog + ")",
}

// MaxLog returns the run option max_log in bytes. It fails with a *spec.OptionError.
func MaxLog(config spec.RunConfig) (int64, error) {
	size, err := units.ParseMB(cmp.Or(config.Text(MaxLogOption.Name), defaultMaxLog))
	if err != nil {
		return 0, &spec.OptionError{Name: MaxLogOption.Name, Problem: err.Error()}
	}
	if size == 0 {
		return 0, &spec.OptionError{
			Name: MaxLogOption.Name, Problem: "it must be at least 1MiB; to keep all, give a size such as 1TiB",
		}
	}
	return int64(size) * units.MB, nil
}

// MaxLog returns the job's max_log in bytes, which was checked at submit.
func (r Record) MaxLog() int64 {
	size, _ := MaxLog(r.Config)
	return size
}
