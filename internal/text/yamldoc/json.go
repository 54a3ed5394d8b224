package yamldoc

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// JSON returns the node's value, with its keys in order. What is not quoted and looks like a number is one, so 1e-3 is.
func (n Node) JSON() ([]byte, error) { return n.appendJSON(nil) }

func (n Node) appendJSON(text []byte) (_ []byte, err error) {
	if n.IsScalar() {
		return append(text, n.scalarJSON()...), nil
	}
	parts, brackets := n.Items(), "{}"
	if n.IsList() {
		brackets = "[]"
	} else if parts, err = n.Entries(); err != nil {
		return nil, err
	}
	text = append(text, brackets[0])
	for i, part := range parts {
		if i > 0 {
			text = append(text, ',')
		}
		if !n.IsList() {
			text = append(append(text, quote(part.name)...), ':')
		}
		if text, err = part.appendJSON(text); err != nil {
			return nil, err
		}
	}
	return append(text, brackets[1]), nil
}

func (n Node) scalarJSON() string {
	value, tag := n.node.Value, n.node.ShortTag()
	number, err := strconv.ParseFloat(value, 64)
	switch {
	case n.node.Style&^yaml.FlowStyle != 0 && tag == "!!str":
	case tag == "!!null":
		return "null"
	case strings.EqualFold(value, "true") && tag == "!!bool":
		return "true"
	case strings.EqualFold(value, "false") && tag == "!!bool":
		return "false"
	case slices.Contains([]string{"yes", "on", "no", "off"}, strings.ToLower(value)): // as Python's YAML has them
		return strconv.FormatBool(slices.Contains([]string{"yes", "on"}, strings.ToLower(value)))
	case tag == "!!int" && strings.Trim(value, "-_0123456789") == "" && json.Valid([]byte(strings.ReplaceAll(value, "_", ""))):
		return strings.ReplaceAll(value, "_", "")
	case tag == "!!float" && strings.HasSuffix(strings.ToLower(value), ".inf"): // which JSON has only as text
		return quote(strings.TrimPrefix(value[:len(value)-len(".inf")], "+") + "Infinity")
	case err == nil && json.Valid([]byte(value)):
		return value
	case err == nil && strings.ContainsAny(value, ".+") && !math.IsInf(number, 0): // such as .5
		text := strconv.FormatFloat(number, 'g', -1, 64)
		if strings.Contains(value, ".") && !strings.ContainsAny(text, ".e") {
			text += ".0" // a trial gets 1. as a float
		}
		return text
	}
	return quote(value)
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // text always encodes
	return string(quoted)
}
