// Package provenance records the function and the config that a named run's checkpoints came from, so that
// another training does not resume them by mistake. A search describes its objective in the same parts.
//
// Each job has its own record in the run, and a checkpoint's manifest names its job. So no lock is needed,
// and a job that saves nothing changes nothing.
package provenance

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/spec"
)

const (
	version     = 1
	metadataKey = "origin"
	// mostNamed keeps a refusal short.
	mostNamed = 6
)

// An Origin describes a training.
type Origin struct {
	// Parts are its function and the values of its config, by names such as config.lr.
	Parts map[string]Part `json:"parts"`
	// Resume allows going on from checkpoints of another origin.
	Resume bool `json:"resume,omitempty"`
}

// A Part has a Value if it is a number, a boolean or null, and otherwise a Digest, since text may be a secret.
type Part struct {
	Value  string `json:"value,omitempty"`
	Digest string `json:"digest,omitempty"`
}

type record struct {
	Version int             `json:"v"`
	Parts   map[string]Part `json:"parts"`
}

func recordName(job string) string { return ".corral-origin-" + job }

// Attach puts the origin in a role's metadata, where Admit finds it.
func (o Origin) Attach(role *spec.Role) {
	text, _ := json.Marshal(o) // it holds only text
	role.Metadata = map[string]any{metadataKey: string(text)}
}

// Admit checks the role's origin, if it has one, against the run, and records it for the job's checkpoints.
func Admit(ctx context.Context, run storage.Store, job string, role spec.Role) error {
	var o Origin
	text, _ := role.Metadata[metadataKey].(string)
	if json.Unmarshal([]byte(text), &o) != nil || o.Parts == nil {
		return nil //nolint:nilerr // any other metadata is the user's
	}
	if err := o.Check(ctx, run); err != nil {
		return err
	}
	data, _ := json.Marshal(record{version, o.salted(job)}) // it holds only text
	if err := storage.Write(ctx, run, recordName(job), string(data)+"\n"); err != nil {
		return fmt.Errorf("write to the storage %s: %w", run.Locate(""), err)
	}
	return nil
}

// A Mismatch says how a training differs from the one that it would resume.
type Mismatch string

func (m Mismatch) Error() string { return string(m) }

// Check fails with a Mismatch if the run's latest checkpoint is known to have another origin.
func (o Origin) Check(ctx context.Context, run storage.Store) error {
	if o.Resume {
		return nil
	}
	latest, err := checkpoint.Newest(ctx, run)
	job := latest.Job
	if job == "" {
		return err
	}
	data, err := storage.Read(ctx, run, recordName(job))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a script saved it, or a Corral that kept no such record
	} else if err != nil {
		return err
	}
	var earlier record
	if err := versions.Decode(run.Locate(recordName(job)), data, version, &earlier); err != nil {
		return fmt.Errorf("cannot tell what the run %s trained: %w; set resume to go on from it", run.Locate(""), err)
	}
	changes := Differences(earlier.Parts, o.salted(job))
	if len(changes) == 0 {
		return nil
	}
	return Mismatch(fmt.Sprintf("the run %s has the checkpoints of another training: %s; "+
		"choose a new name to start afresh, or pass resume=True (Resume in Go) to go on from them",
		run.Locate(""), Brief(changes)))
}

// Brief lists the first few changes.
func Brief(changes []string) string { return units.FirstOf(changes, mostNamed) }

// salted returns the parts as a job's record stores them. Other people may read a run, and must not be able to look a
// digest up or match it with another run's.
func (o Origin) salted(job string) map[string]Part {
	parts := maps.Clone(o.Parts)
	for name, part := range parts {
		if part.Digest != "" {
			parts[name] = Part{Digest: digest(job + part.Digest)}
		}
	}
	return parts
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

// Differences describes each part that has changed.
func Differences(before, now map[string]Part) (changes []string) {
	all := map[string]Part{}
	maps.Copy(all, now)
	maps.Copy(all, before)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch was, is := before[name], now[name]; {
		case was == is:
		case was == Part{}:
			changes = append(changes, name+" is new")
		case is == Part{}:
			changes = append(changes, name+" is gone")
		case was.Value != "" && is.Value != "":
			changes = append(changes, fmt.Sprintf("%s was %s and is now %s", name, was.Value, is.Value))
		default:
			changes = append(changes, name+" has changed")
		}
	}
	return changes
}
