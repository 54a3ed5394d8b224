// Package nni reads NNI's experiment files, in their latest form and in that of version 1.
package nni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/text/yamldoc"
	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/spec"
)

// A File is what an experiment's file says.
type File struct {
	search.Options
	// Platform is where NNI would have run it, unless that is this machine.
	Platform string
	Warnings []string

	folder       string
	work         trial.Work
	gpus, perGPU int
	ignored      []string
}

// unused lists NNI's fields that have no counterpart. Any other unknown field may be a typing mistake.
var unused = strings.Fields(`experimentType nniManagerIp sharedStorage tunerGpuIndices debug logLevel logDir
	logCollection authorName description multiPhase multiThread versionCheck machineList paiConfig amlConfig
	kubeflowConfig frameworkcontrollerConfig remoteConfig executionEngine`)

// maxFields is far above what any part of a config has, apart from its space.
const maxFields = 1000

type fields map[string]func(yamldoc.Node) error

// Read reads the file at path. Relative paths within it start at its folder.
func Read(path string) (*File, error) {
	root, err := yamldoc.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f := &File{folder: filepath.Dir(path)}
	f.Dir = f.folder
	if err := f.read(root, "", f.top()); err != nil {
		return nil, err
	}
	switch {
	case f.work.Shell == "":
		return nil, fmt.Errorf("%s has no trialCommand; if it is a space, give it with --space", path)
	case len(f.ignored) > 0:
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s: ignored, since Corral has no use for them: %s", path,
			strings.Join(f.ignored, ", ")))
	}
	if f.gpus > 0 {
		f.Resources = map[string]float64{"GPU": float64(f.gpus)}
		if f.gpus == 1 && f.perGPU > 1 {
			f.Resources["GPU"] /= float64(f.perGPU)
		} else if f.perGPU > 1 {
			f.Warnings = append(f.Warnings,
				path+": maxTrialNumberPerGpu is ignored, since a trial with several GPUs has them to itself")
		}
	}
	work, _ := json.Marshal(f.work) // it is only text
	return f, f.Objective.UnmarshalJSON(work)
}

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// read passes each entry, in camel case or snake case, to its field's function, and notes the unknown ones.
func (f *File) read(n yamldoc.Node, prefix string, known fields) error {
	entries, err := n.Entries()
	if len(entries) > maxFields {
		return n.Errorf("%s has %d fields, over the limit of %d; is it the right file?", n.Name(), len(entries),
			maxFields)
	}
	names, given := slices.Collect(maps.Keys(known)), map[int]string{}
	for _, entry := range entries {
		matches := func(name string) bool { return fold(name) == fold(entry.Name()) }
		place := slices.IndexFunc(names, matches)
		nearest, plausible := suggest.Nearest(entry.Name(), names)
		switch {
		case place >= 0 && entry.IsNull():
		case given[place] != "":
			return entry.Errorf("%s%s is given twice, also as %s; keep one", prefix, entry.Name(), given[place])
		case place >= 0:
			given[place] = entry.Name()
			if err := known[names[place]](entry); err != nil {
				return entry.Wrap(err)
			}
		case plausible && !slices.ContainsFunc(unused, matches):
			warning := entry.Errorf("%s%s is ignored; did you mean %s?", prefix, entry.Name(), nearest)
			f.Warnings = append(f.Warnings, warning.Error())
		default:
			f.ignored = append(f.ignored, prefix+entry.Name())
		}
	}
	return err
}

func (f *File) top() fields {
	count := func(target *int) func(yamldoc.Node) error { return yamldoc.Into(target, yamldoc.Node.Int) }
	duration := func(target *spec.Duration) func(yamldoc.Node) error {
		return yamldoc.Into((*time.Duration)(target), yamldoc.Parsed(units.ParseDuration))
	}
	command, folder := yamldoc.Into(&f.work.Shell, yamldoc.Node.Text), yamldoc.Into(&f.Dir, f.path)
	spaceFile := func(n yamldoc.Node) error {
		path, err := f.path(n)
		if err != nil {
			return err
		}
		return f.setSpace(space.Read(path))
	}
	return fields{
		"experimentName":  yamldoc.Into(&f.Name, yamldoc.Node.Text),
		"searchSpaceFile": spaceFile, "searchSpacePath": spaceFile,
		"searchSpace":  func(n yamldoc.Node) error { return f.setSpace(n.JSON()) },
		"trialCommand": command, "trialCodeDirectory": folder, "trialGpuNumber": count(&f.gpus),
		"trialConcurrency": count(&f.Concurrency), "maxTrialDuration": duration(&f.TrialTimeout),
		"maxTrialNumber": count(&f.MaxTrials), "maxTrialNum": count(&f.MaxTrials),
		"maxExperimentDuration": duration(&f.MaxDuration), "maxExecDuration": duration(&f.MaxDuration),
		"experimentWorkingDirectory": func(n yamldoc.Node) (err error) {
			f.Storage, err = f.path(n)
			if err == nil {
				f.Storage, err = filepath.Abs(f.Storage)
			}
			return err
		},
		"tuner": f.tuner, "advisor": f.tuner, "assessor": f.assessor,
		"trainingService": f.service, "trainingServicePlatform": f.platform,
		"localConfig": func(n yamldoc.Node) error {
			return f.read(n, "localConfig.", fields{"maxTrialNumPerGpu": count(&f.perGPU)})
		},
		"trial": func(n yamldoc.Node) error {
			return f.read(n, "trial.", fields{"command": command, "codeDir": folder, "gpuNum": count(&f.gpus)})
		},
		"useAnnotation": func(n yamldoc.Node) error {
			annotated, err := n.Bool()
			if annotated {
				err = errors.New("annotations are not read; write a search space, and call get_next_parameter")
			}
			return err
		},
	}
}

func (f *File) path(n yamldoc.Node) (string, error) {
	path, err := n.Text()
	if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if filepath.IsAbs(path) {
		return path, err
	}
	return filepath.Join(f.folder, path), err
}

func (f *File) setSpace(data []byte, err error) error {
	if err == nil {
		_, err = space.Parse(data)
	}
	if f.Space != nil {
		err = cmp.Or(err, errors.New("the space is given twice; keep one of searchSpace and searchSpaceFile"))
	}
	f.Space = json.RawMessage(data)
	return err
}

func (f *File) platform(n yamldoc.Node) (err error) {
	f.Platform, err = n.Text()
	if f.Platform == "local" {
		f.Platform = ""
	}
	return err
}

func (f *File) service(n yamldoc.Node) error {
	if services := n.Items(); len(services) > 1 {
		f.Platform = "several training services"
		return nil
	} else if len(services) == 1 {
		n = services[0]
	}
	return f.read(n, "trainingService.", fields{
		"platform": f.platform, "maxTrialNumberPerGpu": yamldoc.Into(&f.perGPU, yamldoc.Node.Int),
	})
}
