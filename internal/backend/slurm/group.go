package slurm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A group is the replicas that need the same resources and image. Several make a heterogeneous job.
type group struct {
	cpus, gpus int
	// memMB is zero for the site's default.
	memMB int
	// spread gives each replica a node. Small plain processes may share one instead.
	spread bool
	// minNodes is the fewest nodes that an elastic job starts with, and zero for any other.
	minNodes int
	image    string
	mounts   []spec.Mount
	tasks    []jobdir.Task
}

// groupRoles returns the groups, and their replicas in the order of Slurm's tasks.
func groupRoles(job scheduler.Job) (groups []group, tasks []jobdir.Task) {
	for index, role := range job.App.Roles {
		g := group{cpus: role.ProcessesPerReplica(), image: preflight.Image(job.Config, role), mounts: role.Mounts}
		if cpus, stated := role.Resource.StatedCPU(); stated {
			g.cpus = cpus
		}
		if memMB, stated := role.Resource.StatedMemMB(); stated {
			g.memMB = memMB
		}
		g.gpus, _ = role.Resource.StatedGPU()
		g.spread = role.Procs > 0 || g.gpus > 0 || workload.Of(job.App).NodePerReplica
		if job.App.Elastic() {
			g.minNodes = role.MinReplicas
		}
		i := slices.IndexFunc(groups, func(other group) bool {
			return other.cpus == g.cpus && other.gpus == g.gpus && other.memMB == g.memMB && other.spread == g.spread &&
				other.image == g.image && slices.Equal(other.mounts, g.mounts)
		})
		if i < 0 {
			groups, i = append(groups, g), len(groups)
		}
		for replica := range role.NumReplicas {
			groups[i].tasks = append(groups[i].tasks, jobdir.Task{Role: index, Replica: replica})
		}
	}
	for _, g := range groups {
		tasks = append(tasks, g.tasks...)
	}
	return groups, tasks
}

// stepFlags are for srun, which in some releases inherits no CPU count from sbatch.
func (g group) stepFlags() []string {
	if g.minNodes > 0 { // one task on each node that was granted
		return []string{fmt.Sprintf("--cpus-per-task=%d", g.cpus), "--ntasks-per-node=1"}
	}
	flags := []string{fmt.Sprintf("--ntasks=%d", len(g.tasks)), fmt.Sprintf("--cpus-per-task=%d", g.cpus)}
	if g.spread {
		flags = append(flags, fmt.Sprintf("--nodes=%d", len(g.tasks)), "--ntasks-per-node=1")
	}
	return flags
}

func (g group) allocationFlags() []string {
	flags := g.stepFlags()
	if g.minNodes > 0 {
		// With --ntasks-per-node, sbatch would settle for the minimum.
		flags = []string{
			fmt.Sprintf("--cpus-per-task=%d", g.cpus), fmt.Sprintf("--nodes=%d-%d", g.minNodes, len(g.tasks)),
		}
	}
	if g.gpus > 0 {
		flags = append(flags, fmt.Sprintf("--gres=gpu:%d", g.gpus)) // works with every select plug-in
	}
	if g.memMB > 0 && g.spread {
		flags = append(flags, fmt.Sprintf("--mem=%dM", g.memMB))
	} else if g.memMB > 0 {
		flags = append(flags, fmt.Sprintf("--mem-per-cpu=%dM", (g.memMB+g.cpus-1)/g.cpus))
	}
	return flags
}

// container returns the words that put a task in the group's image, with the given folders in their usual places.
func (g group) container(runtime string, workDir, home string) ([]string, error) {
	runtimes := []string{"apptainer", "pyxis"}
	if !slices.Contains(runtimes, runtime) {
		return nil, &spec.OptionError{
			Name: "container", Problem: fmt.Sprintf("%q is unknown; %s", runtime, suggest.Hint(runtime, runtimes)),
		}
	}
	if g.image == "" {
		return nil, nil
	}
	var binds []string
	for _, mount := range slices.Concat([]spec.Mount{{Src: workDir, Dst: workDir}, {Src: home, Dst: home}}, g.mounts) {
		if mount.Type == spec.VolumeMount || strings.ContainsAny(mount.Src+mount.Dst, ",:") {
			return nil, fmt.Errorf("cannot mount %s under Slurm, which takes only paths without commas or colons",
				mount.Src)
		}
		bind := mount.Src + ":" + mount.Dst
		if mount.ReadOnly {
			bind += ":ro"
		}
		binds = append(binds, bind)
	}
	if runtime == "pyxis" {
		return []string{
			"--container-image=" + g.image, "--container-mounts=" + strings.Join(binds, ","),
			"--container-workdir=" + workDir,
		}, nil
	}
	words := []string{"apptainer", "exec", "--bind=" + strings.Join(binds, ","), "--pwd=" + workDir}
	if g.gpus > 0 {
		words = append(words, "--nv")
	}
	return append(words, "--", g.image), nil
}

func (g group) String() string {
	place, memory := "task", "the site's default memory"
	if g.spread {
		place = "node"
	}
	if g.memMB > 0 {
		memory = units.FormatMB(g.memMB)
	}
	count := units.Count(len(g.tasks), place)
	if g.minNodes > 0 {
		count = fmt.Sprintf("%d to %s", g.minNodes, count)
	}
	return fmt.Sprintf("%s, each with %s, %s and %s", count, units.Count(g.cpus, "CPU"), units.Count(g.gpus, "GPU"),
		memory)
}
