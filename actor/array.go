package actor

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A Number is an element of an Array.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// An Array is numbers in row-major order. Python gets it as a NumPy array, and can
// send one, or a CPU tensor, whose element type is the same.
type Array[T Number] struct {
	// A nil Shape means one dimension, as long as Data.
	Shape []int
	Data  []T
}

// shapedTag is RFC 8746's tag for an array with a shape.
const shapedTag = 40

// elementTags are RFC 8746's tags for little-endian elements. All the machines that we support are little-endian.
var elementTags = map[reflect.Kind]uint64{
	reflect.Uint8: 64, reflect.Uint16: 69, reflect.Uint32: 70, reflect.Uint64: 71,
	reflect.Int8: 72, reflect.Int16: 77, reflect.Int32: 78, reflect.Int64: 79, reflect.Float32: 85, reflect.Float64: 86,
}

func (a Array[T]) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(a.Data))), len(a.Data)*int(unsafe.Sizeof(T(0))))
}

// hasSize reports whether a shape has exactly count elements.
func hasSize(shape []int, count int) bool {
	product := 1.0 // a float cannot overflow into a false match
	for _, length := range shape {
		if length < 0 {
			return false
		}
		product *= float64(length)
	}
	return product == float64(count)
}

// MarshalCBOR implements cbor.Marshaler.
func (a Array[T]) MarshalCBOR() ([]byte, error) {
	if a.Shape == nil {
		a.Shape = []int{len(a.Data)}
	}
	if !hasSize(a.Shape, len(a.Data)) {
		return nil, fmt.Errorf("an array of shape %v cannot have %d elements", a.Shape, len(a.Data))
	}
	elements := cbor.Tag{Number: elementTags[reflect.TypeFor[T]().Kind()], Content: a.bytes()}
	return marshalTagged(shapedTag, []any{a.Shape, elements})
}

// UnmarshalCBOR implements cbor.Unmarshaler.
func (a *Array[T]) UnmarshalCBOR(data []byte) error {
	var shaped struct {
		_        struct{} `cbor:",toarray"`
		Shape    []int
		Elements cbor.RawTag
	}
	if unmarshalTagged(data, shapedTag, &shaped) != nil {
		return errors.New("it is not a NumPy array or a tensor")
	}
	if kind := reflect.TypeFor[T]().Kind(); shaped.Elements.Number != elementTags[kind] {
		return fmt.Errorf("its elements are not %s; convert them first", kind)
	}
	var content []byte
	if err := protocol.Decoding.Unmarshal(shaped.Elements.Content, &content); err != nil {
		return err
	}
	a.Shape, a.Data = shaped.Shape, make([]T, len(content)/int(unsafe.Sizeof(T(0))))
	if copy(a.bytes(), content) != len(content) || !hasSize(a.Shape, len(a.Data)) {
		return fmt.Errorf("an array of shape %v cannot have %d bytes", a.Shape, len(content))
	}
	return nil
}
