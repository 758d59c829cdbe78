// Package prompt looks prompts up by id and fills their placeholders. It never calls a model, and
// keeps nothing between calls.
//
// Give worker.WithPromptProvider a [Folder], a [ProviderFunc] of your own, or several joined by [FirstOf].
package prompt

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/placeholder"
)

// Provider gives the prompt that an id stands for now. It is called from many goroutines.
type Provider interface {
	// Prompt returns an error that wraps [ErrInvalid] if asking again is of no use. After any other
	// error it is called again.
	Prompt(ctx context.Context, id string) (api.Prompt, error)
}

// ProviderFunc makes a [Provider] of a function.
type ProviderFunc func(ctx context.Context, id string) (api.Prompt, error)

// Prompt calls f.
func (f ProviderFunc) Prompt(ctx context.Context, id string) (api.Prompt, error) { return f(ctx, id) }

var (
	// ErrInvalid is wrapped by every error that a retry cannot fix.
	ErrInvalid = errors.New("the prompt cannot be used")
	// ErrNotFound is the kind of [ErrInvalid] that makes [FirstOf] ask its next provider.
	ErrNotFound = Invalidf("there is no such prompt")
)

// Invalidf is [fmt.Errorf] for an error that wraps [ErrInvalid] without quoting it.
func Invalidf(format string, args ...any) error {
	return &kindError{fmt.Errorf(format, args...), ErrInvalid}
}

// NotFoundf is [fmt.Errorf] for an error that wraps [ErrNotFound] without quoting it.
func NotFoundf(format string, args ...any) error {
	return &kindError{fmt.Errorf(format, args...), ErrNotFound}
}

type kindError struct {
	error
	kind error
}

func (e *kindError) Unwrap() []error { return []error{e.error, e.kind} }

// FirstOf asks each provider in turn, until one answers with anything but [ErrNotFound]. A [Folder]
// has no id that starts with "prompts:/", so those pass it by.
func FirstOf(providers ...Provider) Provider {
	return ProviderFunc(func(ctx context.Context, id string) (api.Prompt, error) {
		var misses []string
		for _, provider := range providers {
			found, err := provider.Prompt(ctx, id)
			if !errors.Is(err, ErrNotFound) {
				return found, err
			}
			if !errors.Is(err, errRegistryID) || len(providers) == 1 {
				misses = append(misses, err.Error())
			}
		}
		if len(misses) == 0 {
			return api.Prompt{}, NotFoundf("no prompt provider has %.200q", id)
		}
		return api.Prompt{}, NotFoundf("%s", strings.Join(misses, "; and "))
	})
}

// Fill replaces each placeholder with its value, in one pass, so a value is never read as a
// template. Its error names every placeholder that has no value, and wraps [ErrInvalid].
//
// A placeholder is {name}, and {{name}} gives a literal {name}. In [api.SyntaxMLflow] it is {{name}},
// with spaces allowed inside and dots in the name. A name that is no identifier, as in {First Name},
// counts only if values has it. All other braces stay as they are.
func Fill(text string, syntax api.Syntax, values map[string]string) (string, error) {
	switch missing := placeholder.Missing(text, syntax, values); len(missing) {
	case 0:
		return placeholder.Fill(text, syntax, values), nil
	case 1:
		return "", Invalidf("the variable %s has no value", missing[0])
	default:
		return "", Invalidf("the variables %s have no values", strings.Join(missing, ", "))
	}
}
