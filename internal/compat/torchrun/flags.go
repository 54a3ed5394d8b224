// Package torchrun reads torchrun's command line, and shows output as torchrun does.
package torchrun

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
)

type flag struct {
	name, short string
	// value names the flag's argument, and is empty for a switch. preset is its default.
	value, preset, help string
	// instead is set for a flag that is refused unless it has its default. It says what to use in its place.
	instead string
}

var flags = []flag{
	{name: "nnodes", value: "N|MIN:MAX", preset: "1", help: "nodes, each of which runs this command"},
	{name: "nproc-per-node", value: "N|gpu|cpu|auto", preset: "1", help: "ranks on each node"},
	{name: "standalone", help: "one node, with no rendezvous"},
	{name: "rdzv-backend", value: "static|c10d", preset: "static", help: "with static, each node has its --node-rank"},
	{name: "rdzv-endpoint", value: "HOST:PORT", help: "where the first node listens"},
	{name: "rdzv-id", value: "ID", preset: "none", help: "the same on every node"},
	{name: "rdzv-conf", value: "K=V,...", help: "join_timeout or timeout, in seconds, and is_host"},
	{name: "node-rank", value: "N", preset: "0", help: "this node's rank, from 0"},
	{name: "master-addr", value: "HOST", preset: "127.0.0.1", help: "with static and no endpoint, the first node"},
	{
		name: "master-port", value: "PORT",
		help: "with static and no endpoint, the first node's port; on one node, the first MASTER_PORT",
	},
	{name: "local-addr", value: "HOST", help: "where the other nodes reach this one"},
	{name: "max-restarts", value: "N", preset: "0", help: "restarts allowed after failures"},
	{name: "shutdown-timeout", value: "SECONDS", preset: "30", help: "time from SIGTERM to SIGKILL"},
	{name: "role", value: "NAME", preset: "default", help: "the ranks' ROLE_NAME"},
	{name: "module", short: "m", help: "the script is a Python module"},
	{name: "no-python", help: "the script is a program"},
	{name: "run-path", help: "the script is a Python file, as it is by default"},
	{name: "log-dir", value: "DIR", help: "keep the logs in a folder of this one"},
	{
		name: "redirects", short: "r", value: "STREAMS", preset: "0",
		help: "only log: 1 stdout, 2 stderr, 3 both, or by local rank as in 0:1,1:3",
	},
	{
		name: "tee", short: "t", value: "STREAMS", preset: "0",
		help: "streams to show with a prefix, numbered as for --redirects",
	},
	{name: "local-ranks-filter", value: "N,...", help: "show only these local ranks"},
	{name: "preload", value: "auto|none|MODULES", help: "Corral's own: warm starts"},
	{
		name: "hang-timeout", value: "TIME",
		help: "Corral's own: fail an attempt that is silent for this long, and name the rank",
	},
	{name: "monitor-interval", value: "SECONDS", help: "has no effect: an exit is seen at once"},
	{name: "start-method", value: "METHOD", help: "has no effect, as with torchrun's scripts"},
	{name: "help", short: "h", help: "show this"},

	{name: "event-log-handler", value: "NAME", preset: "null", instead: "corral status --json has the job's outcome"},
	{name: "duplicate-stdout-filters", value: "TEXT", instead: "use corral log --regex"},
	{name: "duplicate-stderr-filters", value: "TEXT", instead: "use corral log --regex"},
	{name: "logs-specs", value: "NAME", instead: "use --log-dir"},
	{name: "numa-binding", value: "MODE", instead: "bind in the script, or with numactl under --no-python"},
	{
		name: "signals-to-handle", value: "NAMES", preset: "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
		instead: "SIGUSR1 and SIGUSR2 go to the ranks that handle them",
	},
	{name: "virtual-local-rank", instead: "choose the device by LOCAL_RANK"},
}

// ErrHelp says that Usage was asked for.
var ErrHelp = errors.New("help was asked for")

// Usage lists the flags that are honoured.
func Usage() string {
	var text strings.Builder
	for _, f := range flags {
		name := strings.TrimSpace("--" + f.name + " " + f.value)
		if f.short != "" {
			name = "-" + f.short + ", " + name
		}
		if f.preset != "" {
			f.help += " (default " + f.preset + ")"
		}
		if f.instead == "" {
			fmt.Fprintf(&text, "  %-32s %s\n", name, f.help)
		}
	}
	return text.String()
}

// lookup finds a flag that is spelled with hyphens or underscores. As in Python's argparse, a unique prefix is enough.
func lookup(typed string) (flag, error) {
	wanted := strings.ReplaceAll(strings.TrimPrefix(typed, "--"), "_", "-")
	prefixed, names := map[string]flag{}, []string{}
	for _, f := range flags {
		if f.name == wanted || "-"+f.short == typed {
			return f, nil
		}
		names = append(names, "--"+f.name)
		if strings.HasPrefix(f.name, wanted) {
			prefixed["--"+f.name] = f
		}
	}
	if len(prefixed) > 1 {
		choices := strings.Join(slices.Sorted(maps.Keys(prefixed)), " or ")
		return flag{}, fmt.Errorf("%s could be %s; type more of it", typed, choices)
	}
	for _, f := range prefixed {
		return f, nil
	}
	return flag{}, fmt.Errorf("unknown flag %s; %s", typed, suggest.Hint("--"+wanted, names))
}

// values holds every flag's value, by name. A switch that is off has "".
type values map[string]string

// scan returns the flags' values, and then the script with its arguments. A value comes from the command line, a PET_
// variable or the default.
func scan(args []string, getenv func(string) string) (v values, rest []string, err error) {
	v = values{}
	for _, f := range flags {
		set := getenv("PET_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_")))
		v[f.name] = cmp.Or(set, f.preset)
		if f.value == "" && set == "0" {
			v[f.name] = ""
		}
	}
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		word := args[0]
		args = args[1:]
		if word == "--" {
			break
		}
		typed, value, hasValue := strings.Cut(word, "=")
		if word[1] != '-' && len(typed) > 2 && strings.ContainsRune("0123456789", rune(word[2])) { // -t3
			typed, value, hasValue = word[:2], word[2:], true
		}
		f, err := lookup(typed)
		switch {
		case err != nil:
			return nil, nil, err
		case f.value == "" && hasValue:
			return nil, nil, fmt.Errorf("--%s takes no value", f.name)
		case f.value == "":
			value = "1"
		case !hasValue && (len(args) == 0 || strings.HasPrefix(args[0], "--")):
			return nil, nil, fmt.Errorf("--%s needs a value, %s; is a variable empty?", f.name, f.value)
		case !hasValue:
			value, args = args[0], args[1:]
		}
		v[f.name] = value
	}
	for _, f := range flags {
		if f.instead != "" && v[f.name] != f.preset {
			return nil, nil, fmt.Errorf("--%s is not supported; %s", f.name, f.instead)
		}
	}
	if v["help"] != "" {
		return nil, nil, ErrHelp
	}
	return v, args, nil
}

func (v values) number(name string) (int, error) { return parseCount("--"+name, v[name]) }

func parseCount(what, text string) (int, error) {
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s takes a whole number, not %q", what, text)
	}
	return int(number), nil
}
