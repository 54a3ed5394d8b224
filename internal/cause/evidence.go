// Package cause works out where a failure began from what each process showed.
package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/spec"
)

// A Kind ranks evidence. The lower it is, the likelier to be the cause.
type Kind int

// The kinds of evidence.
const (
	Hung       Kind = iota // no progress, as the coordinator has found
	Killed                 // out of memory, or a signal that Corral did not send
	Exception              // one that is not about communication
	BadExit                // a failing exit code with no exception
	CleanExit              // code 0: a cause only if it broke a collective
	Network                // a lost connection of any sort
	Collective             // a broken process group
	Stopped                // Corral ended it: never a cause
)

// Symptom reports whether the kind usually follows from another process's failure.
func (k Kind) Symptom() bool { return k == Network || k == Collective }

// Fails reports whether the kind is enough to fail an attempt.
func (k Kind) Fails() bool { return k != CleanExit && k != Stopped }

// Evidence is what one process showed of how it ended.
type Evidence struct {
	Kind    Kind
	Failure spec.Failure
}

// A Case holds each process's evidence, in order of first arrival.
type Case []Evidence

// Add returns the case with e, which replaces what its process showed before.
func (c Case) Add(e Evidence) Case {
	i := slices.IndexFunc(c, func(other Evidence) bool {
		a, b := e.Failure, other.Failure
		return a.Role == b.Role && a.Rank != nil && b.Rank != nil && *a.Rank == *b.Rank
	})
	if i < 0 {
		return append(c, e)
	}
	c[i].Update(e)
	return c
}

// Update takes what the same process has shown since.
func (e *Evidence) Update(later Evidence) {
	if e.Kind == Hung { // all that is new is what it last wrote
		e.Failure.Output, e.Failure.Log = later.Failure.Output, later.Failure.Log
	} else {
		*e = later
	}
}

// Best returns the likeliest cause, or false if nothing failed.
func (c Case) Best() (Evidence, bool) {
	var broken []string // roles
	for i := range c {
		if c[i].Kind == Collective && !slices.Contains(broken, c[i].Failure.Role) {
			broken = append(broken, c[i].Failure.Role)
		}
	}
	var best *Evidence
	for i := range c {
		if e := &c[i]; (best == nil || e.Kind < best.Kind) && (e.Kind.Fails() || e.Kind == CleanExit && slices.Contains(broken, e.Failure.Role)) {
			best = e
		}
	}
	if best == nil {
		return Evidence{}, false
	}
	return *best, true
}

// Verdict returns the cause, with what became of the other processes. The case
// must hold evidence that fails.
func (c Case) Verdict() *spec.Failure {
	best, _ := c.Best()
	failure := best.Failure
	if best.Kind == CleanExit {
		failure.Message += " while other ranks still needed it"
	}
	var failed, cutOff, stopped int
	var suspects []int
	for _, e := range c {
		switch {
		case e.Failure.Role == failure.Role && e.Failure.Rank == failure.Rank:
		case e.Kind == Stopped:
			if stopped++; e.Failure.Role == failure.Role && e.Failure.Rank != nil {
				suspects = append(suspects, *e.Failure.Rank)
			}
		case e.Kind.Symptom():
			cutOff++
		case e.Kind.Fails():
			failed++
		}
	}
	var fates []string
	if failed > 0 {
		fates = append(fates, fmt.Sprintf("%d also failed", failed))
	}
	if cutOff > 0 {
		fates = append(fates, fmt.Sprintf("%d lost contact", cutOff))
	}
	if stopped > 0 {
		fates = append(fates, fmt.Sprintf("%d stopped by Corral", stopped))
	}
	failure.Others = strings.Join(fates, ", ")
	if best.Kind == Collective && len(suspects) > 0 {
		failure.Others += fmt.Sprintf("; look at %s, which saw no error and may have hung or left the group", units.Ranks(suspects))
	}
	return &failure
}
