package pooljob

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/driver"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/scheduler"
)

// defaultLimit bounds a project where the scheduler has no max_workspace.
const defaultLimit = "500MiB"

// cargo is an environment, and the archives that it needs in the pool.
type cargo struct {
	protocol.Environment
	writers map[**protocol.Archive]func(io.Writer) error
}

// pack works out what must travel to the pool that job is. Own says that it runs this very program.
func pack(ctx context.Context, d driver.Program, dir string, job scheduler.Job, own bool, notify func(string)) (*cargo, error) {
	c := &cargo{writers: map[**protocol.Archive]func(io.Writer) error{}}
	c.Version, c.Preload, c.Path = d.Version, !d.NoPreload, d.Path
	c.Env = process.Env(d.Env).With(process.Env{"CORRAL_POOL": job.Handle.String()})
	var err error
	if c.Dir, err = filepath.Abs(dir); err != nil {
		return nil, fmt.Errorf("find the working directory: %w", err)
	}
	if c.Python, err = d.PythonCommand(job); err != nil {
		return nil, err
	}
	for name, value := range d.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("env: %q cannot be a variable, or its value holds NUL", name)
		}
	}
	extra, err := workspace.Expand(c.Dir, d.Files)
	if err != nil {
		return nil, fmt.Errorf("distributed files: %w", err)
	}
	can := registry.Capabilities(job.Handle.Scheduler)
	shared, isGo := can.Local, d.Version == ""
	if isGo {
		c.Path = []string{c.Dir}
	}
	if isGo && !own {
		if c.Program, err = os.Executable(); err == nil && !shared {
			c.writers[&c.Executable], err = packer(c.Program), reexec.CheckPortable()
		}
	}
	if err != nil || shared {
		return c, err
	}
	if !isGo {
		c.writers[&c.Pickler] = packer(d.Pickler)
	}
	c.InCopy = !can.SharedFolder
	if c.Project, err = project(ctx, d, c.Dir, extra, job); err != nil {
		return nil, err
	}
	c.writers[&c.Code] = c.Project.Archive
	notify("code: a snapshot of " + c.Project.Summary())
	return c, nil
}

func packer(path string) func(io.Writer) error {
	return func(w io.Writer) error { return workspace.Pack(w, path) }
}

// project lists the working directory or, if the script is not below that, the script's.
func project(ctx context.Context, d driver.Program, dir string, extra []string, job scheduler.Job) (*workspace.Listing, error) {
	if d.ScriptOutside(dir) {
		dir = d.ScriptDir
	}
	limit, err := units.ParseMB(cmp.Or(job.Config.Text("max_workspace"), defaultLimit))
	if err != nil {
		return nil, fmt.Errorf("max_workspace: %w", err)
	}
	state, err := home.Dir()
	if err != nil {
		return nil, err
	}
	listing, err := workspace.List(ctx, dir, state)
	if err != nil {
		return nil, err
	}
	// What is asked for by name is no slip, so it does not count.
	return listing, cmp.Or(listing.Check(limit), listing.Add(extra))
}

// deliver returns once every node is ready for the driver's actors.
func (c *cargo) deliver(ctx context.Context, driver *client.Client) error {
	var holds []uint64
	for archive, write := range c.writers {
		segment, err := frame.NewSegment()
		if err != nil {
			return err
		}
		digest := sha256.New()
		if err := write(io.MultiWriter(segment, digest)); err != nil {
			segment.Close()
			return fmt.Errorf("pack the driver's code: %w", err)
		}
		id, err := driver.Create(ctx, protocol.Message{Op: protocol.Put, Payload: frame.Payload{Segment: segment}})
		if err != nil {
			return err
		}
		*archive, holds = &protocol.Archive{Digest: fmt.Sprintf("%x", digest.Sum(nil)[:8]), Object: id}, append(holds, id)
	}
	data, err := protocol.Encoding.Marshal(c.Environment)
	if err != nil {
		return err
	}
	payload, err := frame.NewPayload(frame.Plain, data)
	if err != nil {
		return err
	}
	id, err := driver.Create(ctx, protocol.Message{Op: protocol.Put, Payload: payload, References: holds})
	if err == nil {
		_, err = driver.Ask(ctx, protocol.Message{Op: protocol.SetEnvironment, ID: id})
	}
	return err
}
