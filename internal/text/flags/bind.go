package flags

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/internal/text/keyvalue"
)

const (
	listType = "A,B"
	mapType  = "K=V,K=V"
	// trailing tags the field that takes the arguments after the flags.
	trailing = "..."
)

var scalarTypes = map[reflect.Kind]string{
	reflect.String: "TEXT", reflect.Bool: "BOOL", reflect.Int: "INT", reflect.Float64: "NUMBER",
}

// Bind adds a flag to set for each field of the struct that options points to,
// embedded structs' fields too. It returns the field for trailing arguments, or
// nil. Package component documents the tags.
func Bind(set *pflag.FlagSet, options any) (rest *[]string, err error) {
	target := reflect.ValueOf(options).Elem()
	if target.Kind() != reflect.Struct {
		return nil, fmt.Errorf("the options must be a struct, not %s", target.Type())
	}
	for _, declared := range reflect.VisibleFields(target.Type()) {
		if declared.Anonymous || !declared.IsExported() {
			continue
		}
		f, name := field{target.FieldByIndex(declared.Index)}, declared.Tag.Get("flag")
		if name == "" {
			name = snakeCase(declared.Name)
		}
		switch list, isList := f.Addr().Interface().(*[]string); {
		case name == trailing && isList:
			rest = list
			continue
		case name == trailing || f.Type() == "":
			return nil, fmt.Errorf("field %s: a flag cannot be a %s", declared.Name, declared.Type)
		case name == "help" || set.Lookup(name) != nil:
			return nil, fmt.Errorf("field %s: the flag %s is taken", declared.Name, Spell(name))
		}
		tag := declared.Tag.Get
		flag := Add(set, f.Addr().Interface(), name, tag("short"), tag("help"), tag("required") == "true")
		flag.DefValue = tag("default")
	}
	return rest, nil
}

// Add adds a flag that sets what target points to, as Bind would.
func Add(set *pflag.FlagSet, target any, name, short, help string, required bool) *pflag.Flag {
	flag := set.VarPF(Value(target), name, short, help)
	if flag.Value.Type() == "BOOL" {
		flag.NoOptDefVal = "true"
	}
	if required {
		flag.Annotations = map[string][]string{"required": nil}
	}
	return flag
}

// A CommaList is split at commas only, so its items may hold semicolons, as in a TorchX component.
type CommaList []string

// Required reports whether a bound flag must be given.
func Required(flag *pflag.Flag) bool {
	_, required := flag.Annotations["required"]
	return required
}

// snakeCase turns NumGPUWorkers into num_gpu_workers.
func snakeCase(name string) string {
	isUpper := func(i int) bool { return i < len(name) && 'A' <= name[i] && name[i] <= 'Z' }
	var snake []byte
	for i := range len(name) {
		if i > 0 && isUpper(i) && (!isUpper(i-1) || i+1 < len(name) && !isUpper(i+1)) {
			snake = append(snake, '_')
		}
		snake = append(snake, name[i])
	}
	return strings.ToLower(string(snake))
}

// A field is a pflag.Value that sets a struct's field.
type field struct{ reflect.Value }

func (f field) String() string { return "" }

// Type names the value in help, and is empty if no flag can have the field's type.
func (f field) Type() string {
	kind := f.Value.Type()
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	switch reflect.New(kind).Interface().(type) {
	case encoding.TextUnmarshaler:
		return strings.ToUpper(snakeCase(kind.Name()))
	case *[]string, *CommaList:
		return listType
	case *map[string]string, *[]keyvalue.Pair:
		return mapType
	}
	return scalarTypes[kind.Kind()]
}

func (f field) Set(text string) error {
	target := f.Value
	if target.Kind() == reflect.Pointer {
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		target = target.Elem()
	}
	switch typed := target.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return typed.UnmarshalText([]byte(text))
	case *[]string:
		*typed = append(*typed, keyvalue.List(text)...)
		return nil
	case *CommaList:
		for item := range strings.SplitSeq(text, ",") {
			if text != "" {
				*typed = append(*typed, strings.TrimSpace(item))
			}
		}
		return nil
	case *[]keyvalue.Pair:
		list, err := keyvalue.Parse(text)
		*typed = append(*typed, list...)
		return err
	case *map[string]string:
		list, err := keyvalue.Parse(text)
		if *typed == nil {
			*typed = map[string]string{}
		}
		for _, pair := range list {
			(*typed)[pair.Key] = pair.Value
		}
		return err
	}
	return setScalar(target, text)
}

func setScalar(target reflect.Value, text string) error {
	switch target.Kind() {
	case reflect.Bool:
		value, err := keyvalue.Bool(text)
		target.SetBool(value)
		return err
	case reflect.Int:
		value, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("%q is not a whole number", text)
		}
		target.SetInt(int64(value))
	case reflect.Float64:
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("%q is not a number", text)
		}
		target.SetFloat(value)
	default:
		target.SetString(text)
	}
	return nil
}

// Value returns a flag value that sets what target points to, as Bind would.
func Value(target any) pflag.Value { return field{reflect.ValueOf(target).Elem()} }
