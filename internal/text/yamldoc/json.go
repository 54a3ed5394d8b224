package yamldoc

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// JSON returns the node as JSON, with its keys in order. Unquoted text that looks like a number, such as 1e-3, becomes
// one.
func (n Node) JSON() ([]byte, error) { return n.appendJSON(nil) }

func (n Node) appendJSON(text []byte) (_ []byte, err error) {
	if n.IsScalar() {
		return append(text, n.scalarJSON()...), nil
	}
	parts, brackets := n.Items(), "[]"
	if !n.IsList() {
		brackets = "{}"
		parts, err = n.Entries()
		if err != nil {
			return nil, err
		}
	}
	text = append(text, brackets[0])
	for i, part := range parts {
		if i > 0 {
			text = append(text, ',')
		}
		if !n.IsList() {
			text = append(append(text, quote(part.name)...), ':')
		}
		text, err = part.appendJSON(text)
		if err != nil {
			return nil, err
		}
	}
	return append(text, brackets[1]), nil
}

func (n Node) scalarJSON() string {
	value, tag := n.node.Value, n.node.ShortTag()
	digits := strings.ReplaceAll(value, "_", "")
	number, err := strconv.ParseFloat(value, 64)
	switch {
	case n.node.Style&^yaml.FlowStyle != 0 && tag == "!!str":
	case tag == "!!null":
		return "null"
	case strings.EqualFold(value, "true") && tag == "!!bool":
		return "true"
	case strings.EqualFold(value, "false") && tag == "!!bool":
		return "false"
	case strings.EqualFold(value, "yes") || strings.EqualFold(value, "on"): // as in Python's YAML
		return "true"
	case strings.EqualFold(value, "no") || strings.EqualFold(value, "off"):
		return "false"
	case tag == "!!int" && strings.Trim(digits, "-0123456789") == "" && json.Valid([]byte(digits)):
		return digits
	case tag == "!!float" && strings.HasSuffix(strings.ToLower(value), ".inf"): // JSON has infinity only as text
		return quote(strings.TrimPrefix(value[:len(value)-len(".inf")], "+") + "Infinity")
	case err == nil && json.Valid([]byte(value)):
		return value
	case err == nil && strings.ContainsAny(value, ".+") && !math.IsInf(number, 0): // such as .5
		text := strconv.FormatFloat(number, 'g', -1, 64)
		if strings.Contains(value, ".") && !strings.ContainsAny(text, ".e") {
			text += ".0" // so that "1." stays a float
		}
		return text
	}
	return quote(value)
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // text always encodes
	return string(quoted)
}
