package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/preflight"
	"github.com/corral-ml/corral/internal/suggest"
	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/scheduler"
)

// A nodeKind is a partition's nodes of one size.
type nodeKind struct {
	partition   string
	count, cpus int
	hasGPUs     bool
}

func nodeKinds(ctx context.Context) (kinds []nodeKind, err error) {
	rows, err := ask(ctx, "sinfo", "--all", "--noheader", "--exact", "--format=%P|%D|%c|%G")
	if err != nil {
		return nil, fmt.Errorf("cannot reach Slurm: %w", err)
	}
	for _, row := range rows {
		if len(row) == 4 {
			kind := nodeKind{hasGPUs: strings.Contains(row[3], "gpu")}
			kind.partition = strings.TrimSuffix(row[0], "*") // the default is marked
			kind.count, _ = strconv.Atoi(row[1])
			kind.cpus, _ = strconv.Atoi(row[2])
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// checkFit fails for too many nodes or CPUs, which Slurm would leave pending for
// ever. It refuses too much memory or too many GPUs itself.
func checkFit(ctx context.Context, job scheduler.Job, groups []group) (warnings []string, err error) {
	kinds, err := nodeKinds(ctx)
	if err != nil {
		return nil, err
	}
	// A site may route a job that names no partition, so it is held against them all.
	where, all := "this cluster", kinds
	if names := cmp.Or(job.Config.Text("partition"), os.Getenv("SBATCH_PARTITION")); names != "" {
		where = "partition " + names
		kinds = slices.DeleteFunc(slices.Clone(all), func(kind nodeKind) bool { return !slices.Contains(strings.Split(names, ","), kind.partition) })
		if len(kinds) == 0 && len(all) > 0 {
			var known []string
			for _, kind := range all {
				known = append(known, kind.partition)
			}
			return nil, fmt.Errorf("unknown partition %q; %s", names, suggest.Hint(names, slices.Compact(known)))
		}
	}
	for _, g := range groups {
		room := 0
		for _, kind := range kinds {
			if each := kind.cpus / g.cpus; g.spread {
				room += kind.count * min(each, 1)
			} else {
				room += kind.count * each
			}
		}
		if room < len(g.tasks) && len(kinds) > 0 {
			return nil, fmt.Errorf("the job asks for %s of %s, and %s has room for %d; ask for less",
				units.Count(len(g.tasks), "replica"), units.Count(g.cpus, "CPU"), where, room)
		}
	}
	stated := preflight.StatesGPUs(job.App)
	if !stated && !strings.Contains(job.Config.Text("sbatch"), "gpu") && slices.ContainsFunc(kinds, func(kind nodeKind) bool { return kind.hasGPUs }) {
		warnings = append(warnings, preflight.IdleGPUs(where))
	}
	return warnings, nil
}
