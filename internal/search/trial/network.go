package trial

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/search/graph"
)

// A Network is a model space that Python has captured.
type Network struct {
	Graph json.RawMessage `json:"graph"`
	// Options has the options of each choice, in the graph's order. Decisions has those of the mutators' decisions, as
	// far as Explore has found them.
	Options   map[string][]json.RawMessage `json:"options"`
	Decisions map[string][]string          `json:"decisions,omitempty"`
	// Hyperparameters are the labels that the evaluator reads. If it has Declared its data, Pipeline lists those that
	// the batches depend on.
	Hyperparameters []string `json:"hyperparameters"`
	Declared        bool     `json:"declared"`
	Pipeline        []string `json:"pipeline"`
	// Unseen are the labels that may change a candidate and leave its graph as it is. If it is nil, any label may.
	Unseen []string `json:"unseen"`

	parsed  *graph.Graph
	indexes map[string]space.OptionIndex
}

// Parse must be called before the other methods.
func (n *Network) Parse() (err error) {
	n.indexes = make(map[string]space.OptionIndex, len(n.Options))
	for label, options := range n.Options {
		n.indexes[label] = space.OptionIndex{}
		for i, option := range options {
			n.indexes[label].Add(gjson.ParseBytes(option), i)
		}
	}
	n.parsed, err = graph.Parse(n.Graph)
	return err
}

// Candidate returns the graph for params, and what the mutators did to it.
func (n *Network) Candidate(params string, mutators []graph.Mutator) (*graph.Graph, []graph.Mutation, error) {
	values := gjson.Parse(params).Map()
	g, err := n.decide(values)
	if err != nil {
		return nil, nil, err
	}
	history, err := graph.Apply(g, func(label string, candidates []string) int {
		value, given := values[n.nameOf(label, candidates)]
		if !given && n.Decisions == nil {
			value = values[label]
		}
		if place := slices.Index(candidates, value.String()); place >= 0 {
			return place
		}
		// Explore never met this decision, so the strategy has not chosen it.
		return int(crc32.ChecksumIEEE([]byte(params+label)) % uint32(len(candidates)))
	}, mutators...)
	return g, history, err
}

func (n *Network) decide(values map[string]gjson.Result) (*graph.Graph, error) {
	choices := graph.Choices{}
	for label, value := range values {
		index, isChoice := n.indexes[label]
		place, found := index.Find(value)
		switch {
		case isChoice && !found:
			return nil, fmt.Errorf("%s is not among the values of %q", value.Raw, label)
		case isChoice:
			choices[label] = place
		case strings.ContainsAny(value.Raw, ".eE"):
			choices[label] = value.Num
		default:
			choices[label] = value.Int()
		}
	}
	return n.parsed.Decide(choices)
}

// nameOf returns the parameter for a decision. A label has one for each list of candidates that it comes with.
func (n *Network) nameOf(label string, candidates []string) string {
	for variant, name := 2, label; ; variant++ {
		if known, taken := n.Decisions[name]; !taken || slices.Equal(known, candidates) {
			return name
		}
		name = label + "#" + strconv.Itoa(variant)
	}
}

// Explore finds the mutators' decisions by random walks that prefer untried candidates. It returns the space with a
// parameter added for each.
func (n *Network) Explore(spaceJSON []byte, mutators []graph.Mutator) ([]byte, error) {
	const maxWalks, quietWalks = 2000, 50
	own := new(space.Space)
	if len(gjson.ParseBytes(spaceJSON).Map()) > 0 {
		var err error
		own, err = space.Parse(spaceJSON)
		if err != nil {
			return nil, err
		}
	}
	n.Decisions = map[string][]string{}
	tried, random := map[string][]int{}, rand.New(rand.NewPCG(0, 0))
	var failure error
	for walk, lastNew := 0, 0; walk < min(maxWalks, lastNew+quietWalks); walk++ {
		g, err := n.decide(gjson.Parse(own.Render(own.Sample(random))).Map())
		if err != nil {
			return nil, err
		}
		answers := map[string]int{}
		_, err = graph.Apply(g, func(label string, candidates []string) int {
			name := n.nameOf(label, candidates)
			if _, answered := answers[name]; answered {
				return answers[name]
			}
			if tried[name] == nil {
				n.Decisions[name], tried[name] = slices.Clone(candidates), make([]int, len(candidates))
			}
			answers[name] = slices.Index(tried[name], 0)
			if answers[name] >= 0 {
				lastNew = walk
			} else {
				answers[name] = random.IntN(len(candidates))
			}
			tried[name][answers[name]]++
			return answers[name]
		}, mutators...)
		if walk == 0 || failure != nil {
			failure = err
		}
	}
	if failure != nil { // on every walk
		return nil, failure
	}
	members := []string{strings.TrimSuffix(strings.TrimPrefix(string(spaceJSON), "{"), "}")}
	for _, name := range slices.Sorted(maps.Keys(n.Decisions)) {
		candidates, _ := json.Marshal(n.Decisions[name]) // they are text
		members = append(members, fmt.Sprintf(`%s:{"_type":"choice","_value":%s}`, space.Quote(name), candidates))
	}
	return json.Marshal(json.RawMessage("{" + strings.TrimPrefix(strings.Join(members, ","), ",") + "}"))
}

// Rest returns a key for everything that decides a candidate's score, other than its graph.
func (n *Network) Rest(params string) string {
	if n.Unseen == nil {
		return params
	}
	return Key(params, slices.Concat(n.Hyperparameters, n.Unseen))
}

// Key returns text that is equal for params that have the same options for those labels.
func Key(params string, labels []string) (key string) {
	values := gjson.Parse(params).Map()
	for _, label := range labels {
		key += space.Exact(values[label]) + "\x00"
	}
	return key
}
