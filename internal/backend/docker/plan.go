package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/agent"
	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// jobLabel marks all that belongs to a job, with its id.
const jobLabel = "corral.job"

// sharesLocks says that a container can see its keeper's lock. Elsewhere the engine has a kernel of its own.
const sharesLocks = runtime.GOOS == "linux"

// deviceFiles holds the files of the devices that named resources count.
var deviceFiles = map[string]string{"vpc.amazonaws.com/efa": "/dev/infiniband/uverbs", "aws.amazon.com/neurondevice": "/dev/neuron"}

var options = spec.RunOptions{
	{Name: "image", Type: spec.StringOption, Help: "the image of roles that name none"},
	{Name: "mounts", Type: spec.ListOption, Help: "folders to mount in place in every container, as /data or /data:ro"},
	{Name: "copy_env", Type: spec.ListOption, Help: "variables to copy from this environment, such as AWS_*"},
	{Name: "env", Type: spec.MapOption, Help: "variables for every container, as A:1,B:2"},
	{Name: "user", Type: spec.StringOption, Help: "who runs in the containers (default your uid:gid; 0 for a rootless engine)"},
	{Name: "privileged", Type: spec.BoolOption, Default: false, Help: "run privileged containers"},
}

// typed gives a stored job's options the types that JSON has lost.
func typed(config spec.RunConfig) (spec.RunConfig, error) {
	return slices.Concat(options, spec.RunOptions{jobdir.MaxLogOption}).Resolve(config)
}

type request struct {
	jobdir.Request
	// Containers are for show: they lack the environment, which may hold secrets, and Corral's own mounts.
	Containers []replica `json:"containers"`
}

type replica struct {
	Name       string                `json:"name"`
	Config     *container.Config     `json:"config"`
	HostConfig *container.HostConfig `json:"host_config"`
}

func (docker) Plan(ctx context.Context, job scheduler.Job) (*scheduler.Plan, error) {
	r := request{Request: jobdir.Request{Tasks: keeper.AllTasks(job.App), AssignGPUs: true, Arch: runtime.GOARCH}}
	r.Host, _ = os.Hostname()
	plan := &scheduler.Plan{Job: job, Obstacle: reexec.CheckAgent(r.Arch)}
	for _, role := range job.App.Roles {
		if role.Image = preflight.Image(job.Config, role); role.Image == "" {
			return nil, preflight.NoImage(role)
		}
		plan.Obstacle = cmp.Or(plan.Obstacle, preflight.Script(job.Dir, agent.Macros(job.Handle.ID, job.Dir, 0).Apply(role)))
		plan.Notes = append(plan.Notes, fmt.Sprintf("asking Docker for %s of %s", units.Count(role.NumReplicas, "container"), role.Image))
		for _, name := range slices.Sorted(maps.Keys(role.Resource.Devices)) {
			if deviceFiles[name] == "" {
				plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s: Docker has no device called %s; mount its files with type=device", role.Name, name))
			}
		}
	}
	plan.Notes = append(plan.Notes, job.Dir+" is mounted in place; files written anywhere else end with their container")
	for _, task := range r.Tasks {
		r.Containers = append(r.Containers, describe(job, task))
		plan.Obstacle = cmp.Or(plan.Obstacle, checkStorage(job, task))
	}
	if plan.Obstacle = cmp.Or(plan.Obstacle, preflight.Size(job.App)); plan.Obstacle == nil {
		r.GPUs, plan.Obstacle = preflight.GPUs(ctx, keeper.GPUsFor(job.App))
	}
	plan.Request = r
	return plan, nil
}

// checkStorage fails if checkpoints would end with their container.
func checkStorage(job scheduler.Job, task jobdir.Task) error {
	run := checkpoint.Location(job, job.App.Roles[task.Role].Checkpoints, job.Dir)
	if storage.IsRemote(run) || slices.ContainsFunc(describe(job, task).HostConfig.Mounts, func(m mount.Mount) bool {
		within, _ := filepath.Rel(m.Target, run)
		return filepath.IsLocal(within)
	}) {
		return nil
	}
	return fmt.Errorf("the storage %s is not shared with the containers; add it with -cfg mounts=PATH", filepath.Dir(run))
}

// describe returns what a replica's container has of the job itself.
func describe(job scheduler.Job, task jobdir.Task) replica {
	role := job.App.Roles[task.Role]
	user := job.Config.Text("user")
	host := &container.HostConfig{
		// Then even a keeper that is killed leaves no container.
		AutoRemove: true, NetworkMode: container.NetworkMode(networkOf(job.Handle.ID)), Privileged: job.Config["privileged"] == true,
		// The default of 64 MB is too small for a DataLoader's workers.
		ShmSize: int64(memory.MachineMB()/2) * units.MB,
		Mounts:  []mount.Mount{{Type: mount.TypeBind, Source: job.Dir, Target: job.Dir}},
	}
	if cpus, stated := role.Resource.StatedCPU(); stated {
		host.NanoCPUs = int64(min(cpus, runtime.NumCPU())) * 1e9 // the engine refuses more
	}
	if limit, stated := role.Resource.StatedMemMB(); stated {
		host.Memory, host.MemorySwap = int64(limit)*units.MB, int64(limit)*units.MB
	}
	folders, _ := job.Config["mounts"].([]string)
	for _, folder := range folders {
		folder, readOnly := strings.CutSuffix(folder, ":ro")
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: folder, Target: folder, ReadOnly: readOnly})
	}
	for _, m := range role.Mounts {
		if m.Type == spec.DeviceMount {
			host.Devices = append(host.Devices, container.DeviceMapping{PathOnHost: m.Src, PathInContainer: m.Dst, CgroupPermissions: m.Permissions})
		} else {
			host.Mounts = append(host.Mounts, mount.Mount{Type: mount.Type(m.Type), Source: m.Src, Target: m.Dst, ReadOnly: m.ReadOnly})
		}
	}
	for name, prefix := range deviceFiles {
		for i := range role.Resource.Devices[name] {
			file := prefix + strconv.Itoa(i)
			host.Devices = append(host.Devices, container.DeviceMapping{PathOnHost: file, PathInContainer: file, CgroupPermissions: "rwm"})
		}
	}
	name := containerOf(job.Handle.ID, task)
	return replica{Name: name, HostConfig: host, Config: &container.Config{
		Image: preflight.Image(job.Config, role), Hostname: name, WorkingDir: job.Dir, Labels: map[string]string{jobLabel: job.Handle.ID},
		User: cmp.Or(user, fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())), Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
	}}
}

// containerOf returns a name that is one DNS label, since the job's network resolves it.
func containerOf(id string, task jobdir.Task) string {
	return fmt.Sprintf("%s-%d-%d", id, task.Role, task.Replica)
}

func networkOf(id string) string { return "corral-" + id }

// equip adds to a container what only its keeper knows.
func (r replica) equip(k *keeper.Keeper, task, life int, claims []gpu.Claim) {
	record, config := k.Record, k.Record.Config
	node := keeper.Node{Task: task, Incarnation: life, Tethered: sharesLocks}
	r.Config.Entrypoint = append([]string{record.Program, nodeMode}, node.Args(k.Dir)...)
	for _, folder := range []string{string(k.Dir), record.CacheDir, record.SDKDir, record.Program} {
		r.HostConfig.Mounts = append(r.HostConfig.Mounts, mount.Mount{Type: mount.TypeBind, Source: folder, Target: folder, ReadOnly: folder == record.Program})
	}
	if len(claims) > 0 {
		wanted := container.DeviceRequest{Driver: "nvidia", Capabilities: [][]string{{"gpu"}}}
		for _, claim := range claims {
			wanted.DeviceIDs = append(wanted.DeviceIDs, claim.UUID)
		}
		r.HostConfig.DeviceRequests = []container.DeviceRequest{wanted}
	}
	env := process.Env{}
	if os.Getuid() != 0 && config["user"] == nil {
		// The image has no account for this user, and PyTorch looks for one.
		env["USER"], env["HOME"] = cmp.Or(os.Getenv("USER"), "user"), "/tmp"
	}
	patterns, _ := config["copy_env"].([]string)
	for name, value := range process.ParseEnv(os.Environ()) {
		copied := slices.ContainsFunc(patterns, func(pattern string) bool { matched, _ := path.Match(pattern, name); return matched })
		secrets := record.App.Roles[record.Request.Tasks[task].Role].Secrets
		if copied || name == credential.Variable || slices.Contains(secrets, name) {
			env[name] = value
		}
	}
	given, _ := config["env"].(map[string]string)
	r.Config.Env = env.With(given).List()
}
