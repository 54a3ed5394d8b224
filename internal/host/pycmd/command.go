package pycmd

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Command is what a Python command line runs.
type Command struct {
	// Options are the interpreter's own arguments.
	Options []string
	// Letters are its one-letter options, without their values.
	Letters string
	// Script or Module is set, unless the program comes from -c or stdin.
	Script, Module string
	// Args are those of the script or the module.
	Args []string
}

// Parse reads a command line, and reports whether program is a Python interpreter.
func Parse(program string, args []string) (Command, bool) {
	version, isPython := strings.CutPrefix(filepath.Base(program), "python")
	if !isPython || strings.Trim(version, "0123456789.t") != "" {
		return Command{}, false
	}
	var c Command
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case arg == "--" && i+1 < len(args):
			c.Script, c.Args = args[i+1], args[i+2:]
			return c, true
		case arg == "--check-hash-based-pycs" && i+1 < len(args):
			c.Options, i = append(c.Options, arg, args[i+1]), i+1
			continue
		case arg == "-" || strings.HasPrefix(arg, "--"):
			return c, true
		case !strings.HasPrefix(arg, "-"):
			c.Script, c.Args = arg, args[i+1:]
			return c, true
		}
		// Letters may be grouped, and the first that takes a value ends the group.
		end := strings.IndexAny(arg, "cmWX")
		if end < 0 {
			end = len(arg)
		}
		if end > 1 {
			c.Options, c.Letters = append(c.Options, arg[:end]), c.Letters+arg[1:end]
		}
		if end == len(arg) {
			continue
		}
		letter, value := arg[end:end+1], arg[end+1:]
		if value == "" && i+1 < len(args) {
			value, i = args[i+1], i+1
		}
		switch letter {
		case "m":
			c.Module, c.Args = value, args[i+1:]
			return c, true
		case "c":
			return c, true
		}
		c.Options = slices.Concat(c.Options, []string{"-" + letter, value})
	}
	return c, true
}
