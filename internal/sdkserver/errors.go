package sdkserver

import (
	"errors"

	"github.com/corral-ml/corral/search"
)

// A code says which exception Python raises. The SDK's corral._sdk.errors has the table.
type code string

const (
	// codeFailed is for any error that has no other code.
	codeFailed code = "failed"
	// codeInvalid is for bad arguments. Nothing has been started.
	codeInvalid    code = "invalid"
	codeTimeout    code = "timeout"
	codeUnknownJob code = "unknown_job"
	codeNoRoom     code = "no_room"
	// codeRaised says that a callback raised an exception, which Python has kept to raise again.
	codeRaised code = "raised"
)

// A callError is the error of a reply, in either direction.
type callError struct {
	Code    code   `json:"code"`
	Message string `json:"message"`
}

func (e *callError) Error() string { return e.Message }

func invalid(err error) error { return &callError{codeInvalid, err.Error()} }

// classify returns err with its code, which is that of the callError that it wraps, if any.
func classify(err error) *callError {
	if err == nil {
		return nil
	}
	if coded, found := errors.AsType[*callError](err); found {
		return &callError{coded.Code, err.Error()}
	}
	if errors.As(err, new(*search.InputError)) {
		return &callError{codeInvalid, err.Error()}
	}
	return &callError{codeFailed, err.Error()}
}
