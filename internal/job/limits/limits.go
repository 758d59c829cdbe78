// Package limits holds the limits that clients, workers and stores must agree on, and the rule for names.
// docs/reference/limits.md lists them for users. It imports nothing of ours, so that any package can use it.
package limits

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxNameBytes is the longest name of a session, a run, a chain, a template or a task.
	MaxNameBytes = 200
	// MaxTextBytes is the most that one prompt or wake may hold.
	MaxTextBytes = 32 << 20
	// MaxVarsBytes is the most that the variables of one run, or of one row, may hold together.
	MaxVarsBytes = 32 << 20
	// MaxConcurrency is the most rows of a batch that may run at once.
	MaxConcurrency = 128
	// MaxEarlierSnapshots is how many snapshots a store keeps before a session's latest.
	MaxEarlierSnapshots = 50
	// MaxEarlierBytes bounds those snapshots, with the blobs that only they need. A blob counts
	// once for each time that it fell out of use.
	MaxEarlierBytes = 512 << 20
)

// ErrInvalid means that a name, a text or a setting cannot be used. Users know it as starter.ErrInvalid.
var ErrInvalid = errors.New("invalid input")

// ErrCursor means that a list was asked for the page after a place that it never named. It is an [ErrInvalid] too.
var ErrCursor = Invalidf("cursor: it is not one of this list's: use the one that came with the page before")

// Invalidf is [fmt.Errorf] for an error that is an [ErrInvalid], and whose text does not say so.
func Invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }
func (e invalidError) Unwrap() error      { return e.error }

// IsName reports whether text is 1 to [MaxNameBytes] bytes of UTF-8, is not blank, and has no control codes.
func IsName(text string) bool {
	return strings.TrimSpace(text) != "" && len(text) <= MaxNameBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// CheckName returns an [ErrInvalid] unless name can be a session's.
func CheckName(name string) error {
	if !IsName(name) {
		return fmt.Errorf("%w: the session name %.60q is not 1 to %d bytes of plain text: pick another", ErrInvalid, name, MaxNameBytes)
	}
	return nil
}

// CheckID returns an [ErrInvalid] unless id can be a run's.
func CheckID(id string) error {
	if !IsName(id) {
		return Invalidf("the id %.60q is not 1 to %d bytes of plain text: pick another", id, MaxNameBytes)
	}
	return nil
}
