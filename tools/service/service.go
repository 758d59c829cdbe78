// Package service calls a named HTTP service on behalf of code that is not trusted with its keys.
// No request leaves the service's base URL, no key comes back, and a request that may have an
// effect is sent at most once. It knows nothing of Temporal or of the store.
package service

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const defaultTimeout = 30 * time.Second

var knownMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
}

// Service says how to reach one HTTP service, and what may be asked of it.
type Service struct {
	// BaseURL is where every request goes: to its scheme, host and port, and under its path. Its
	// query goes with each request, and its userinfo as basic authentication.
	BaseURL string
	// Methods are those allowed, of GET, HEAD, POST, PUT, PATCH and DELETE, in any letter case. The
	// default is GET alone.
	Methods []string
	// Headers go with each request. A caller can neither see them nor add to them.
	Headers map[string]string
	// Description tells the model what the service is for, and which paths it has.
	Description string
	// Timeout bounds one call, with its redirects. The default is 30 seconds.
	Timeout time.Duration
}

// Validate reports what is wrong with the settings. Its error holds no secret.
func (s Service) Validate() error {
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
	return nil
}

// Allowed returns the methods that may be used, in capitals and in a fixed order.
func (s Service) Allowed() []string {
	if len(s.Methods) == 0 {
		return []string{http.MethodGet}
	}
	return slices.DeleteFunc(slices.Clone(knownMethods), func(known string) bool {
		return !slices.ContainsFunc(s.Methods, func(method string) bool { return strings.EqualFold(method, known) })
	})
}

// Repeatable reports whether a request with this method only reads, so that a second does no harm.
func Repeatable(method string) bool { return method == http.MethodGet || method == http.MethodHead }
