package kubernetes

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/corral-ml/corral/internal/backend/remote"
	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

const (
	containerName = "replica"
	gpuResource   = "nvidia.com/gpu"
	// unstatedMB is requested for each process of a role that states no memory. It is not a limit.
	unstatedMB = 512
)

// A pod's exit codes.
const (
	failedCode        = 3   // its job has failed
	notExecutableCode = 126 // these two are from the shell that unpacks this program
	notFoundCode      = 127
	startErrorCode    = 128 // from the container runtime
)

// unpackProgram needs only a POSIX shell, cat and gzip in the image.
const unpackProgram = "cat " + shippedPath + "/" + remote.ProgramPart + ".* | gzip -d > " + programPath +
	" && chmod +x " + programPath + ` && exec "$0" "$@"`

// failurePolicy replaces a pod that fails, unless its job has failed or its image cannot run this program.
func failurePolicy() *batch.PodFailurePolicy {
	final := batch.PodFailurePolicyOnExitCodesRequirement{
		ContainerName: new(containerName),
		Operator:      batch.PodFailurePolicyOnExitCodesOpIn,
		Values:        []int32{failedCode, notExecutableCode, notFoundCode},
	}
	evicted := []batch.PodFailurePolicyOnPodConditionsPattern{{Type: core.DisruptionTarget, Status: core.ConditionTrue}}
	return &batch.PodFailurePolicy{Rules: []batch.PodFailurePolicyRule{
		{Action: batch.PodFailurePolicyActionFailIndex, OnExitCodes: &final},
		{Action: batch.PodFailurePolicyActionIgnore, OnPodConditions: evicted},
	}}
}

// jobManifest returns a role's Job. The role's command and environment travel in
// the job's record, where Kubernetes cannot expand $(NAME) in them.
func jobManifest(job scheduler.Job, index int, owner []meta.OwnerReference, chunks []core.VolumeProjection) (any, error) {
	role, id := job.App.Roles[index], job.Handle.ID
	labels := map[string]string{jobLabel: id, roleLabel: strconv.Itoa(index), "app.kubernetes.io/managed-by": "corral"}
	manifest := batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Name: jobNameOf(id, index), Labels: maps.Clone(labels), OwnerReferences: owner},
		Spec: batch.JobSpec{
			Completions: new(int32(role.NumReplicas)), Parallelism: new(int32(role.NumReplicas)), CompletionMode: new(batch.IndexedCompletion),
			// A Job that fails as a whole deletes its other pods, and their logs with them.
			BackoffLimitPerIndex: new(int32(20)),
			PodReplacementPolicy: new(batch.Failed),
			PodFailurePolicy:     failurePolicy(),
			Template: core.PodTemplateSpec{
				// A sidecar would never exit, and would break the job's own TLS.
				ObjectMeta: meta.ObjectMeta{Labels: labels, Annotations: map[string]string{"sidecar.istio.io/inject": "false"}},
				Spec:       podSpec(job, index, chunks, podMode, id, strconv.Itoa(index)),
			},
		},
	}
	if queue := job.Config.Text("queue"); queue != "" {
		manifest.Labels["kueue.x-k8s.io/queue-name"], manifest.Spec.Suspend = queue, new(true)
	}
	return patched(manifest, job.Config.Text("patch"))
}

// podSpec returns the pod of a role that runs this program with the given arguments.
func podSpec(job scheduler.Job, index int, chunks []core.VolumeProjection, args ...string) core.PodSpec {
	role, name := job.App.Roles[index], nameOf(job.Handle.ID)
	pod := core.PodSpec{
		RestartPolicy: core.RestartPolicyNever, Subdomain: name, AutomountServiceAccountToken: new(true),
		ServiceAccountName: job.Config.Text("service_account"), PriorityClassName: job.Config.Text("priority_class"),
		TerminationGracePeriodSeconds: new(int64(role.GracePeriod().Seconds()) + 15),
	}
	place(&pod, job.Config, role)
	c := core.Container{
		Name: containerName, Image: preflight.Image(job.Config, role), Resources: resourcesOf(role), Args: args,
		TerminationMessagePolicy: core.TerminationMessageFallbackToLogsOnError,
		Env:                      []core.EnvVar{{Name: addressVariable, ValueFrom: &core.EnvVarSource{FieldRef: &core.ObjectFieldSelector{FieldPath: "status.podIP"}}}},
	}
	secret := core.LocalObjectReference{Name: name}
	for _, variable := range secretVariables(job, index) {
		// A pod that only copies files is made from the stored job, which does not say which of them were withheld.
		key := &core.SecretKeySelector{LocalObjectReference: secret, Key: "env." + variable, Optional: new(true)}
		c.Env = append(c.Env, core.EnvVar{Name: variable, ValueFrom: &core.EnvVarSource{SecretKeyRef: key}})
	}
	mount := func(at string, readOnly bool, source core.VolumeSource) {
		volume := fmt.Sprint("corral-", len(pod.Volumes))
		pod.Volumes = append(pod.Volumes, core.Volume{Name: volume, VolumeSource: source})
		c.VolumeMounts = append(c.VolumeMounts, core.VolumeMount{Name: volume, MountPath: at, ReadOnly: readOnly})
	}
	mount(scratchPath, false, core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{}})
	key := core.VolumeProjection{Secret: &core.SecretProjection{LocalObjectReference: secret, Items: []core.KeyToPath{{Key: keyName, Path: keyName}}}}
	mount(shippedPath, true, core.VolumeSource{Projected: &core.ProjectedVolumeSource{Sources: append(slices.Clone(chunks), key)}})
	mount("/dev/shm", false, core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory}})
	if claim := job.Config.Text("volume"); claim != "" {
		mount(volumePath, false, core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
	}
	for _, m := range role.Mounts {
		source := core.VolumeSource{HostPath: &core.HostPathVolumeSource{Path: m.Src}}
		switch m.Type {
		case spec.VolumeMount:
			source = core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: m.Src}}
		case spec.DeviceMount: // nothing less may open a device
			c.SecurityContext = &core.SecurityContext{Privileged: new(true)}
		}
		mount(m.Dst, m.ReadOnly, source)
	}
	switch c.Command = []string{programOf(job.Config)}; {
	case job.Config.Text("agent_image") != "":
		pod.InitContainers = []core.Container{{
			Name: "agent", Image: job.Config.Text("agent_image"), Command: []string{"/corral", installMode},
			VolumeMounts: []core.VolumeMount{{Name: c.VolumeMounts[0].Name, MountPath: installPath}},
		}}
	case job.Config.Text("agent_path") == "":
		c.Command = []string{"sh", "-c", unpackProgram, programPath}
	}
	pod.Containers = []core.Container{c}
	return pod
}

// place says where the pod may run.
func place(pod *core.PodSpec, config spec.RunConfig, role spec.Role) {
	pod.NodeSelector = map[string]string{}
	if kind, named := role.Resource.Capabilities[core.LabelInstanceTypeStable].(string); named {
		pod.NodeSelector[core.LabelInstanceTypeStable] = kind
	}
	maps.Copy(pod.NodeSelector, selectorOf(config))
	taints, _ := config["tolerations"].([]string)
	for _, taint := range taints {
		key, effect, _ := strings.Cut(taint, ":")
		pod.Tolerations = append(pod.Tolerations, core.Toleration{Key: key, Operator: core.TolerationOpExists, Effect: core.TaintEffect(effect)})
	}
	secrets, _ := config["pull_secrets"].([]string)
	for _, name := range secrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, core.LocalObjectReference{Name: name})
	}
}

// resourcesOf sets no limit on CPUs, which would only throttle, or on memory that nobody stated.
func resourcesOf(role spec.Role) core.ResourceRequirements {
	count := func(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }
	size := func(mb int) resource.Quantity { return *resource.NewQuantity(int64(mb)*units.MB, resource.BinarySI) }
	processes := role.ProcessesPerReplica()
	r := core.ResourceRequirements{
		Requests: core.ResourceList{core.ResourceCPU: count(processes), core.ResourceMemory: size(processes * unstatedMB)},
		Limits:   core.ResourceList{},
	}
	if cpus, stated := role.Resource.StatedCPU(); stated {
		r.Requests[core.ResourceCPU] = count(cpus)
	}
	if mb, stated := role.Resource.StatedMemMB(); stated {
		r.Requests[core.ResourceMemory], r.Limits[core.ResourceMemory] = size(mb), size(mb)
	}
	if gpus, _ := role.Resource.StatedGPU(); gpus > 0 {
		r.Limits[gpuResource] = count(gpus)
	}
	for name, n := range role.Resource.Devices {
		r.Limits[core.ResourceName(name)] = count(n)
	}
	return r
}

func patched(manifest batch.Job, patch string) (any, error) {
	var base, overlay map[string]any
	if err := yaml.Unmarshal([]byte(patch), &overlay); err != nil {
		return nil, &spec.OptionError{Name: "patch", Problem: "it is not a YAML or JSON mapping: " + strings.Join(strings.Fields(err.Error()), " ")}
	}
	data, err := json.Marshal(manifest)
	if err == nil {
		err = json.Unmarshal(data, &base)
	}
	return merge(base, overlay), err
}

// merge lays over on base. Maps merge, as do list items with one name; other items are added.
func merge(base, over any) any {
	switch base := base.(type) {
	case map[string]any:
		if over, alike := over.(map[string]any); alike {
			for key, value := range over {
				base[key] = merge(base[key], value)
			}
			return base
		}
	case []any:
		if over, alike := over.([]any); alike {
			nameOf := func(item any) string {
				fields, _ := item.(map[string]any)
				name, _ := fields["name"].(string)
				return name
			}
			for _, item := range over {
				if i := slices.IndexFunc(base, func(old any) bool { return nameOf(old) == nameOf(item) }); i >= 0 && nameOf(item) != "" {
					base[i] = merge(base[i], item)
				} else {
					base = append(base, item)
				}
			}
			return base
		}
	}
	return over
}
