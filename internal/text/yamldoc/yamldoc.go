// Package yamldoc reads hand-written YAML strictly. Scalars stay as they were
// typed, so 3.10 and 3e-4 survive, and every error has its file and line.
package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/textfile"
)

// A Node is a value in a document.
type Node struct {
	file string
	// name is the key that the value stands under, and line is that key's line.
	name string
	line int
	node *yaml.Node
	// merged says that the value came through a merge key, so a value that is given directly overrides it.
	merged bool
}

// An Error is a mistake at a line of a file.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// ReadFile reads the one document in a hand-written file.
func ReadFile(path string) (Node, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Node{}, err
	}
	return Parse(path, text)
}

// Parse reads the one document in text.
func Parse(file, text string) (Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		var syntax *yaml.LoadError
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return Node{}, fmt.Errorf("%s is empty", file)
		case errors.Is(err, io.EOF):
			return Node{file: file, name: "the file"}.child("the file", root.Line, root), nil
		case errors.As(err, &syntax):
			problem := fmt.Errorf("this is not valid YAML: %s%s", syntax.Message, likelyCause(text))
			return Node{}, &Error{file, max(syntax.Mark.Line, 1), problem}
		case err != nil:
			return Node{}, fmt.Errorf("%s: %w", file, err)
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return Node{}, &Error{file, document.Line, errors.New("a second document starts here; keep one to a file")}
		default:
			root = document.Content[0]
			if err := new(extent).add(root, 0); err != nil {
				return Node{}, &Error{file, root.Line, err}
			}
		}
	}
}

// likelyCause looks for causes of a syntax error that an editor does not show, or that come with pasted text.
func likelyCause(text string) string {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, so use spaces", i+1)
		case strings.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space, so use a plain one", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("; line %d is Markdown's, so remove it", i+1)
		case strings.HasPrefix(strings.TrimSpace(line), "//"):
			return fmt.Sprintf("; line %d has a comment, so start that with #", i+1)
		}
	}
	return ""
}

func (n Node) child(name string, line int, node *yaml.Node) Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Node{file: n.file, name: name, line: line, node: node}
}

// Wrap adds the node's file and line to err, unless err is nil or already has them.
func (n Node) Wrap(err error) error {
	var placed *Error
	if err == nil || errors.As(err, &placed) {
		return err
	}
	return &Error{n.file, n.line, fmt.Errorf("%s: %w", n.name, err)}
}

// Errorf returns an error with the node's file and line.
func (n Node) Errorf(format string, args ...any) error {
	return &Error{n.file, n.line, fmt.Errorf(format, args...)}
}

// Name returns the key that the node stands under.
func (n Node) Name() string { return n.name }

// IsScalar reports whether the node is a single value.
func (n Node) IsScalar() bool { return n.node.Kind == yaml.ScalarNode }

// IsNull reports whether the node has been left empty.
func (n Node) IsNull() bool { return n.node.ShortTag() == "!!null" }

// IsList reports whether the node is a list.
func (n Node) IsList() bool { return n.node.Kind == yaml.SequenceNode }

// Text returns a scalar as it was typed.
func (n Node) Text() (string, error) {
	switch tag := n.node.ShortTag(); {
	case !n.IsScalar():
		return "", n.Errorf("%s must be a single value; quote text that holds brackets, braces or \": \"", n.name)
	case !strings.HasPrefix(tag, "!!"):
		return "", n.Errorf("%s starts with the YAML tag %s; quote it if it is text", n.name, tag)
	case tag == "!!null" && n.node.Value == "":
		return "", n.Errorf("%s has no value; give one, or \"\" for empty text", n.name)
	}
	return n.node.Value, nil
}

// Int returns a whole number in base ten.
func (n Node) Int() (int, error) {
	text, err := n.Text()
	if err != nil {
		return 0, err
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return 0, n.Errorf("%s must be a whole number, 0 or more, not %q", n.name, text)
	}
	return number, nil
}

// Bool returns true or false.
func (n Node) Bool() (bool, error) { return Parsed(keyvalue.Bool)(n) }

// Items returns the items of a list, or nil for any other node.
func (n Node) Items() (items []Node) {
	if n.IsList() {
		for _, item := range n.node.Content {
			items = append(items, n.child(n.name, item.Line, item))
		}
	}
	return items
}

// Texts returns a list of scalars.
func (n Node) Texts() ([]string, error) {
	if !n.IsList() {
		return nil, n.Errorf("%s must be a list, such as [a, b]", n.name)
	}
	texts := make([]string, len(n.node.Content))
	for i, item := range n.node.Content {
		var err error
		name := fmt.Sprintf("item %d of %s", i+1, n.name)
		texts[i], err = n.child(name, item.Line, item).Text()
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}

// Entries returns a mapping's values in order, with merge keys resolved.
func (n Node) Entries() (entries []Node, err error) {
	if n.IsNull() {
		return nil, nil
	}
	if n.node.Kind != yaml.MappingNode {
		return nil, n.Errorf("%s must hold \"key: value\" entries", n.name)
	}
	lines := map[string]int{}
	var merged []Node
	for pair := range slices.Chunk(n.node.Content, 2) {
		name, err := n.child("a key of "+n.name, pair[0].Line, pair[0]).Text()
		if err != nil {
			return nil, err
		}
		entry := n.child(name, pair[0].Line, pair[1])
		if first, given := lines[name]; given {
			return nil, entry.Errorf("%q is given twice; the first is on line %d", name, first)
		}
		if pair[0].ShortTag() != "!!merge" {
			entries, lines[name] = append(entries, entry), entry.line
			continue
		}
		sources := []*yaml.Node{entry.node}
		if entry.IsList() {
			sources = entry.node.Content
		}
		for _, source := range sources {
			more, err := n.child(name, entry.line, source).Entries()
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	for _, entry := range merged {
		if _, given := lines[entry.name]; !given {
			entry.merged = true
			entries, lines[entry.name] = append(entries, entry), entry.line
		}
	}
	return entries, nil
}

// Fields maps each key that a mapping may have to the function that reads its value.
type Fields map[string]func(Node) error

// Read passes each of a mapping's values to its field, and refuses other keys.
func (n Node) Read(fields Fields) error {
	entries, err := n.Entries()
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, entry := range entries {
		key := strings.ReplaceAll(entry.name, "-", "_")
		switch {
		case strings.HasPrefix(entry.name, "x-"): // a place for anchors
		case fields[key] == nil:
			hint := suggest.Hint(key, slices.Collect(maps.Keys(fields)))
			return entry.Errorf("unknown key %q in %s; %s", entry.name, n.name, hint)
		case seen[key] && entry.merged:
		case seen[key]:
			return entry.Errorf("%q is given twice", key)
		default:
			seen[key] = true
			if err := fields[key](entry); err != nil {
				return entry.Wrap(err)
			}
		}
	}
	return nil
}

// Into returns an entry for Fields that stores the result of read in target.
func Into[T any](target *T, read func(Node) (T, error)) func(Node) error {
	return func(n Node) (err error) {
		*target, err = read(n)
		return err
	}
}

// MapOf returns a reader for a mapping, which calls read for each value.
func MapOf[T any](read func(Node) (T, error)) func(Node) (map[string]T, error) {
	return func(n Node) (map[string]T, error) {
		entries, err := n.Entries()
		values := map[string]T{}
		for i := 0; err == nil && i < len(entries); i++ {
			values[entries[i].name], err = read(entries[i])
		}
		return values, err
	}
}

// Parsed returns a reader for a scalar, which calls parse on its text.
func Parsed[T any](parse func(string) (T, error)) func(Node) (T, error) {
	return func(n Node) (value T, err error) {
		text, err := n.Text()
		if err == nil {
			value, err = parse(text)
		}
		return value, n.Wrap(err)
	}
}

// Plain returns a scalar's text, a list of texts or a mapping to texts.
func (n Node) Plain() (any, error) {
	switch {
	case n.IsScalar():
		return n.Text()
	case n.IsList():
		return n.Texts()
	}
	return MapOf(Node.Text)(n)
}
