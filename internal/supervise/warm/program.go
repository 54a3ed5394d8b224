package warm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/spec"
)

// A program is one Python command line, and the decision to start it warm or cold.
type program struct {
	starter *Starter
	key     string
	command process.Command
	python  pycmd.Command
	unlike  string
	began   time.Time
	// attempt is the last that used it, under the Starter's lock.
	attempt int
	// spoiled says that a worker has changed a variable that the template had read.
	spoiled atomic.Bool

	// The rest is fixed once ready is closed.
	ready    chan struct{}
	template *template // nil for a cold start
	cold     error     // the reason for one
	stamps   map[string]string
	lessons  lessons
}

func (p *program) isReady() bool {
	select {
	case <-p.ready:
		return true
	default:
		return false
	}
}

// suits reports whether the decision also holds in another environment.
func (p *program) suits(env process.Env) bool {
	if p.template == nil {
		return true
	}
	set, unset := difference(process.ParseEnv(p.command.Env), env)
	for name := range set {
		unset = append(unset, name)
	}
	return !slices.ContainsFunc(unset, func(name string) bool {
		return hasAnyPrefix(name, readAtStartup) || readOnImport(name, p.template.Fixed)
	})
}

// difference returns what turns one environment into another.
func difference(from, to process.Env) (set process.Env, unset []string) {
	set = process.Env{}
	for name, value := range to {
		if before, had := from[name]; !had || before != value {
			set[name] = value
		}
	}
	for name := range from {
		if _, kept := to[name]; !kept {
			unset = append(unset, name)
		}
	}
	return set, unset
}

// outdated reports whether the code, the installed packages or the template have changed since the decision.
func (p *program) outdated() bool {
	for path, before := range p.stamps {
		if stamp(path) != before {
			return true
		}
	}
	return p.spoiled.Load() || p.template != nil && p.template.child.Exited()
}

func stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime())
}

// decide leaves a template that is safe to fork, or the reason why there is none, and tells the user.
func (p *program) decide(ctx context.Context, lost []Write) {
	defer close(p.ready)
	p.stamps = map[string]string{}
	var notice string
	notice, p.cold = p.warmUp(ctx, lost)
	if p.cold != nil {
		notice = "cold start: " + p.cold.Error()
	}
	// What a wrapper runs may be a mere tool, which is not worth a notice.
	wrapped := p.starter.listener != nil
	if ctx.Err() == nil && (!wrapped || !p.gainsNothing()) {
		p.starter.Notify(strings.ReplaceAll(notice, p.starter.Command.Dir+"/", ""))
	}
}

// gainsNothing reports whether a template would save no time, as opposed to being unsafe.
func (p *program) gainsNothing() bool {
	return errors.Is(p.cold, errNothingHeavy) || errors.Is(p.cold, errOneProcess) || errors.Is(p.cold, errNoScript)
}

var (
	errOneProcess = errors.New("one process without retries gains nothing from a template")
	errNoScript   = errors.New("the program is not a script or a module")
)

// named returns the modules that the user asked to preload.
func named(role spec.Role) []string {
	if role.Preload == spec.PreloadAuto || role.Preload == spec.PreloadNone {
		return nil
	}
	return keyvalue.List(role.Preload)
}

// eligible fails for the reasons that need no Python to find.
func (p *program) eligible() error {
	role := p.starter.Role
	switch {
	case role.Preload == spec.PreloadNone:
		return errors.New("preload is none")
	case !process.CanAdopt:
		return errors.New("warm starts need Linux")
	case strings.ContainsAny(p.python.Letters, "IES"):
		return errors.New("python -I, -E and -S shut out Corral's start-up hook")
	case p.python.Script == "" && p.python.Module == "":
		return errNoScript
	case len(named(role)) == 0 && role.Procs == 0 && role.MaxRetries == 0:
		return errOneProcess
	case len(p.starter.Templates()) >= mostTemplates:
		return fmt.Errorf("the replica has %d templates already", mostTemplates)
	case p.python.Module != "":
		return nil
	}
	path := p.python.Script
	if !filepath.IsAbs(path) {
		path = filepath.Join(p.command.Dir, path)
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || slices.Contains([]string{".pyc", ".pyz", ".zip"}, filepath.Ext(path)) {
		return fmt.Errorf("%s is not a source file", p.python.Script)
	}
	p.stamps[path] = stamp(path)
	if code, _ := os.ReadFile(path); len(named(role)) == 0 && !bytes.Contains(code, []byte("import")) {
		return errNothingHeavy
	}
	return nil
}

// warmUp leaves the fullest template that is safe to fork and describes it, or returns why there is none.
func (p *program) warmUp(ctx context.Context, lost []Write) (notice string, err error) {
	if err := p.eligible(); err != nil {
		return "", err
	}
	code, err := p.scan(ctx)
	if err != nil {
		return "", err
	}
	for _, path := range slices.Concat(code.files, code.packageFolders) {
		p.stamps[path] = stamp(path)
	}
	modules := named(p.starter.Role)
	if len(modules) == 0 {
		if modules, err = choose(code); err != nil {
			return "", err
		}
	}
	if p.unlike != "" {
		return "", fmt.Errorf("the wrapper gives Python another %s, which a fork would lack", p.unlike)
	}
	code.writes = append(code.writes, lost...)
	var leftOut string
	for _, choice := range Choices(modules) {
		if err = p.preload(ctx, &code, choice); err == nil {
			return "warm start: preloaded " + strings.Join(packages(choice), ", ") + leftOut, nil
		}
		leftOut = fmt.Sprintf(", but not %s: %v", strings.Join(frameworksIn(choice), ", "), err)
	}
	return "", err
}

// preload sets the template, if one that has imported the modules is safe to fork.
// It adds to code the writes that earlier starts have found, since the next choice may read those too.
func (p *program) preload(ctx context.Context, code *source, modules []string) error {
	s, env := p.starter, process.ParseEnv(p.command.Env)
	p.lessons = lessonsFor(s.CacheDir, p.command.Path+s.Role.Env[EditionVariable], modules, code.files)
	var reads []string
	for _, write := range p.lessons.load() {
		code.writes, reads = append(code.writes, write), append(reads, write.Name)
	}
	if err := checkWrites(code.writes, env, reads, len(named(s.Role)) > 0); err != nil {
		return err
	}
	s.mu.Lock()
	attempt := s.attempt
	s.mu.Unlock()
	output, err := s.Recorder.Capture(attempt, logs.PreloadRank)
	if err != nil {
		return err
	}
	imports := imports{Modules: modules, Lazy: lazyImportsOf(modules, *code), Folder: code.folder}
	t, err := startTemplate(ctx, s.Reaper, s.startOwn, p.command, s.Stdin, output, imports)
	if err != nil {
		return err
	}
	if err = checkTemplate(t.preloaded, *code, s.PerWorker); err == nil {
		err = p.checkAgainstReads(code.writes, env, t.Reads)
	}
	if err != nil {
		t.close()
		return err
	}
	p.template = t
	return nil
}

// checkAgainstReads repeats checkWrites now that the preloads have run, and
// remembers a refusal so that later launches need not run them to find it.
func (p *program) checkAgainstReads(writes []Write, env process.Env, reads []string) error {
	for _, write := range writes {
		if err := checkWrites([]Write{write}, env, reads, true); err != nil {
			_ = p.lessons.add(write) // only saves time
			return err
		}
	}
	return nil
}

// packages names what the modules belong to, and Corral itself only if there is nothing else.
func packages(modules []string) []string {
	var tops []string
	for _, module := range modules {
		top := packageOf(module)
		if !slices.Contains(tops, top) && (top != "corral" || len(tops) == 0 && module == modules[len(modules)-1]) {
			tops = append(tops, top)
		}
	}
	return tops
}
