package httpclient

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/tools/service"
)

// contextReference is ${context.KEY} in a header. Its group is the key.
var contextReference = regexp.MustCompile(`\$\{context\.([^{}]*)\}`)

// ErrContextElsewhere is for a setting that has ${context.KEY}, and is not an HTTP service's header.
var ErrContextElsewhere = errors.New("${context.KEY} works only in the value of an HTTP service's header: take it out; " +
	"an MCP server gets the context in each call's _meta")

// MentionsContext reports whether a text has ${context.KEY}, or what is meant as that.
func MentionsContext(text string) bool { return strings.Contains(strings.ToLower(text), "${context.") }

// Needs returns, in order, the keys of the context that a service's headers hold.
func Needs(s service.Service) (keys []string) {
	for _, value := range s.Headers {
		for _, match := range contextReference.FindAllStringSubmatch(value, -1) {
			keys = append(keys, match[1])
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// validateReferences refuses a reference to the context that would be sent as it is written, or that would choose
// where a request goes.
func validateReferences(s service.Service) error {
	if MentionsContext(s.BaseURL) {
		return fmt.Errorf("its base URL: %w", ErrContextElsewhere)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		switch value := s.Headers[name]; {
		case MentionsContext(contextReference.ReplaceAllString(value, "")):
			return fmt.Errorf("its header %q has a reference that is not whole: write it as ${context.KEY}", name)
		case MentionsContext(value) && strings.EqualFold(name, "Host"):
			return errors.New("its header Host cannot come from the context: use another, such as X-Tenant")
		}
	}
	for _, key := range Needs(s) {
		if err := api.CheckContextKey(key); err != nil {
			return fmt.Errorf("a header's ${context.KEY}: %w", err)
		}
	}
	return nil
}

// labelled is a reference with what only sets it off from the rest of a header, as in user="${context.user}".
var labelled = regexp.MustCompile(`(?:\b[A-Za-z_-]+=)?[":/._-]*` + contextReference.String() + `[":/._-]*`)

// secretText returns what may be secret in a service's headers. The context is not, and nor are the names of its keys:
// to hide "customer" would spoil every answer.
func secretText(s service.Service) map[string]string {
	isKey := func(word string) bool {
		return slices.ContainsFunc(Needs(s), func(key string) bool { return strings.EqualFold(key, word) })
	}
	headers := maps.Clone(s.Headers)
	for name, value := range headers {
		if MentionsContext(value) {
			words := strings.Fields(labelled.ReplaceAllString(value, " * ")) // With a word after it, Bearer is still read as a scheme.
			headers[name] = strings.Join(slices.DeleteFunc(words, isKey), " ")
		}
	}
	return headers
}

// fillHeaders puts the context's values into the headers, in one pass, so that a value is never read as a reference.
// It refuses a value that would not arrive as it is. Its errors are for the model, and so quote none.
func fillHeaders(headers, context map[string]string) (map[string]string, error) {
	filled := make(map[string]string, len(headers))
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		written := headers[name]
		for _, match := range contextReference.FindAllStringSubmatch(written, -1) {
			if problem := whyUnfit(context[match[1]], written); problem != "" {
				return nil, fmt.Errorf("the call was not made: the context's %q cannot go in a header, as it %s. Only whoever starts the turn can change that", match[1], problem)
			}
		}
		filled[name] = contextReference.ReplaceAllStringFunc(written, func(reference string) string {
			return context[contextReference.FindStringSubmatch(reference)[1]]
		})
	}
	return filled, nil
}

// whyUnfit says why a value cannot stand in a header that is written so, or returns "".
func whyUnfit(value, written string) string {
	switch {
	case value == "":
		return "is empty"
	case strings.ContainsFunc(value, unicode.IsControl):
		return "has a line break or another control character"
	case value != strings.TrimSpace(value): // HTTP drops those, and " ana" is not "ana".
		return "starts or ends with a space"
	case strings.ContainsAny(written, `="`) && strings.ContainsAny(value, `;,&"\`):
		return "has one of ; , & \" and \\, which would end its part of that header"
	}
	return ""
}
