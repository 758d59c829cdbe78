package httpclient

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/dormouse/dormouse/tools/service"
)

var knownMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
}

// Validate reports what is wrong with a service's settings. Its error holds no secret.
func Validate(s service.Service) error {
	base, err := url.Parse(s.BaseURL)
	switch {
	case err != nil, base.Hostname() == "", base.Scheme != "http" && base.Scheme != "https":
		return errors.New("its base URL is not an http or https URL: write one such as https://api.example.com/v1")
	case strings.Contains(s.BaseURL, "#"):
		return errors.New("its base URL has a fragment: take it out, or write # as %23")
	case strings.Contains(base.RawQuery, " "):
		return errors.New("the query of its base URL has a space: write it as %20")
	case checkPath(strings.TrimPrefix(base.EscapedPath(), "/")) != nil:
		return errors.New("the path of its base URL is not plain: write it with no dot segment, backslash or leading //")
	case s.Timeout < 0:
		return errors.New("its timeout is negative: give one such as 30s")
	}
	for _, method := range s.Methods {
		if !slices.Contains(knownMethods, strings.ToUpper(method)) {
			return fmt.Errorf("%q is not a method: choose from %s", method, strings.Join(knownMethods, ", "))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(s.Headers[name]) {
			return fmt.Errorf("HTTP cannot carry its header %q: take out line breaks, and spaces in the name", name)
		}
		if strings.EqualFold(name, "Accept-Encoding") {
			return errors.New("its header Accept-Encoding would leave answers compressed: take it out, as gzip is asked for already")
		}
	}
	return validateReferences(s)
}

// Methods returns the methods that a service allows, in capitals and in a fixed order.
func Methods(s service.Service) []string {
	if len(s.Methods) == 0 {
		return []string{http.MethodGet}
	}
	return slices.DeleteFunc(slices.Clone(knownMethods), func(known string) bool {
		return !slices.ContainsFunc(s.Methods, func(method string) bool { return strings.EqualFold(method, known) })
	})
}

// Repeatable reports whether a request with this method only reads, so that a second does no harm.
func Repeatable(method string) bool { return method == http.MethodGet || method == http.MethodHead }
