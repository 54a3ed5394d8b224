package docker

import (
	"testing"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestCheckpointsMustOutliveTheirContainer(t *testing.T) {
	for storage, accepted := range map[string]bool{
		"": true, "runs": true, "/data/runs": true, "/vol/runs": true, "s3://bucket/runs": true,
		"../runs": false, "/database": false, "/dev/fuse/runs": false,
	} {
		role := spec.Role{Checkpoints: spec.Checkpoints{Storage: storage}, Mounts: []spec.Mount{
			{Type: spec.VolumeMount, Src: "name", Dst: "/vol"},
			{Type: spec.DeviceMount, Src: "/dev/fuse", Dst: "/dev/fuse"},
		}}
		job := scheduler.Job{
			Handle: spec.Handle{ID: "job"}, App: spec.App{Roles: []spec.Role{role}}, Dir: "/home/me",
			Config: spec.RunConfig{"mounts": []string{"/data"}},
		}
		err := checkStorage(job, jobdir.Task{})
		if (err == nil) != accepted {
			t.Errorf("storage %q: got %v", storage, err)
		}
	}
}
