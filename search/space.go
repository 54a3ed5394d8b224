package search

import (
	"encoding/json"

	"github.com/corral-ml/corral/internal/search/space"
)

// A Space names parameters. Its JSON form is NNI's.
type Space map[string]Parameter

// MarshalJSON implements json.Marshaler.
func (s Space) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]Parameter(s)) }

// ReadSpace reads and checks one of NNI's files, in JSON or YAML.
func ReadSpace(path string) (json.RawMessage, error) {
	data, err := space.Read(path)
	return data, refused(err)
}

// A Parameter is one of NNI's ten types.
type Parameter struct {
	Type   string `json:"_type"`
	Values []any  `json:"_value"`
}

// Choice is one of the options, which are anything that JSON can hold, or Branches.
func Choice(options ...any) Parameter { return Parameter{"choice", options} }

// Branch is an option with parameters of its own. A trial gets an object of those, with the name as "_name".
func Branch(name string, parameters Space) any {
	branch := map[string]any{"_name": name}
	for key, parameter := range parameters {
		branch[key] = parameter
	}
	return branch
}

// RandInt is a whole number from low up to, but not including, high.
func RandInt(low, high int) Parameter { return Parameter{"randint", []any{low, high}} }

// Uniform is a number between low and high.
func Uniform(low, high float64) Parameter { return Parameter{"uniform", []any{low, high}} }

// QUniform is Uniform, rounded to a multiple of q and then kept within the bounds.
func QUniform(low, high, q float64) Parameter { return Parameter{"quniform", []any{low, high, q}} }

// LogUniform is a number between low and high whose logarithm is uniform.
func LogUniform(low, high float64) Parameter { return Parameter{"loguniform", []any{low, high}} }

// QLogUniform is LogUniform, rounded as QUniform is.
func QLogUniform(low, high, q float64) Parameter {
	return Parameter{"qloguniform", []any{low, high, q}}
}

// Normal is a normally distributed number.
func Normal(mu, sigma float64) Parameter { return Parameter{"normal", []any{mu, sigma}} }

// QNormal is Normal, rounded to a multiple of q.
func QNormal(mu, sigma, q float64) Parameter { return Parameter{"qnormal", []any{mu, sigma, q}} }

// LogNormal is a number whose logarithm is Normal.
func LogNormal(mu, sigma float64) Parameter { return Parameter{"lognormal", []any{mu, sigma}} }

// QLogNormal is LogNormal, rounded to a multiple of q, which may be zero.
func QLogNormal(mu, sigma, q float64) Parameter { return Parameter{"qlognormal", []any{mu, sigma, q}} }
