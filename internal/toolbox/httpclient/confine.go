package httpclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
)

const (
	// maxTargetBytes bounds a path, and again a query. Few servers take more.
	maxTargetBytes = 16 << 10
	// maxDecodings is how many layers of percent-encoding are looked through.
	maxDecodings = 5
	// methodOverride is the parameter by which some servers take a POST for another method.
	methodOverride = "_method"
)

var (
	absoluteURL = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	escaped     = regexp.MustCompile(`%(?:[0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})`)
	// pathEscapes finds the escapes in a path, and the characters that need one.
	pathEscapes = regexp.MustCompile(`%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~!$&'()*+,;=:@/-]`)
	// dotSegment is also "..;x" and ".. ", which some servers read as "..".
	dotSegment = regexp.MustCompile(`(?:^|/)[ +]*\.[. +]*(?:$|[/;?#])`)

	errOutside = errors.New("it is outside the service's base URL: give a path under that, such as /items/7")
)

// A scope is a base URL with no userinfo. Every URL that is requested is built on one: nothing but
// a checked path and a query is ever taken from a caller or from a redirect.
type scope struct {
	base     url.URL
	redactor *secret.Redactor
}

// locate returns the URL for what a caller gave: a path under the base, or a whole URL within it,
// such as the next page's.
func (s scope) locate(target string, params url.Values) (*url.URL, error) {
	if strings.Contains(target, "#") {
		return nil, errors.New("it has a fragment: take that out, or write # as %23")
	}
	path, query, _ := strings.Cut(target, "?")
	query += "&" + params.Encode()
	if !absoluteURL.MatchString(path) {
		return s.build(path, query)
	}
	whole, err := url.Parse(path)
	if err != nil {
		return nil, errOutside
	}
	whole.RawQuery = query
	return s.admit(whole)
}

// follow returns the URL for a redirect. What that says of the base's own parameters is dropped.
func (s scope) follow(to url.URL) (*url.URL, error) {
	to.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(to.RawQuery, "&"), func(pair string) bool {
		name, _, _ := splitPair(pair)
		_, isFixed := s.fixed(name)
		return isFixed
	}), "&")
	return s.admit(&to)
}

// admit rebuilds a whole URL on the base, if it lies within it.
func (s scope) admit(u *url.URL) (*url.URL, error) {
	rest, under := strings.CutPrefix(u.EscapedPath(), s.root())
	if origin(u) != origin(&s.base) || u.User != nil || !under || rest != "" && rest[0] != '/' {
		return nil, errOutside
	}
	return s.build(rest, u.RawQuery)
}

func (s scope) root() string { return strings.TrimRight(s.base.EscapedPath(), "/") }

func origin(u *url.URL) [3]string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return [3]string{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)}
}

func (s scope) build(path, query string) (_ *url.URL, err error) {
	if len(path) > maxTargetBytes || len(query) > maxTargetBytes {
		return nil, fmt.Errorf("it, or its query, is over the limit of %d KiB: send less", maxTargetBytes>>10)
	}
	u := s.base
	if path != "" {
		path = strings.TrimPrefix(path, "/")
		if err := checkPath(path); err != nil {
			return nil, err
		}
		u.RawPath = s.root() + "/" + escapePath(path)
		u.Path, err = url.PathUnescape(u.RawPath)
		if err != nil {
			return nil, err
		}
	}
	u.RawQuery, err = s.merge(query)
	if err != nil {
		return nil, err
	}
	return &u, nil
}

// checkPath refuses a relative path that any server, or chain of proxies, could take upwards. Each
// of them may decode it once more, so it must be harmless at every depth.
func checkPath(path string) error {
	for range maxDecodings {
		path = norm.NFKC.String(path) // A full-width dot is a dot to some.
		switch {
		case strings.HasPrefix(path, "/"):
			return errors.New("it starts with //: give a path under the service's base URL, such as /items/7")
		case dotSegment.MatchString(path):
			return errors.New("it has a dot segment, which could leave the service's base URL: take that out")
		case !utf8.ValidString(path), strings.ContainsFunc(path, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }):
			return errors.New("it has a backslash, a control character or bytes that are not UTF-8: take them out")
		case !escaped.MatchString(path):
			return nil
		}
		path = escaped.ReplaceAllStringFunc(path, unescape)
	}
	return errors.New("it is percent-encoded too many times: encode it once")
}

// unescape decodes %2e, or %u002e as IIS does.
func unescape(escape string) string {
	if plain, err := url.PathUnescape(escape); err == nil {
		return plain
	}
	var r rune
	_, _ = fmt.Sscanf(escape[2:], "%x", &r) // The pattern has seen four digits.
	return string(r)
}

// escapePath encodes what a path cannot carry, and leaves what is encoded already.
func escapePath(path string) string {
	return pathEscapes.ReplaceAllStringFunc(path, func(found string) string {
		if len(found) > 1 && found[0] == '%' {
			return found
		}
		return url.PathEscape(found)
	})
}

// merge puts a query after the base's own. That may be repeated, as a link to the next page does,
// but not changed. Each pair is encoded anew, so that none can hide another behind a semicolon.
func (s scope) merge(query string) (string, error) {
	pairs := []string{s.base.RawQuery}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, hasValue := splitPair(pair)
		own, isFixed := s.fixed(name)
		switch {
		// The right value of a key is refused like a wrong one, or a caller could test its guesses.
		case pair == "", isFixed && value == secret.Hidden, isFixed && value == own && s.redactor.Text(own) == own:
		case isFixed:
			return "", fmt.Errorf("the service's settings fix the parameter %.100q: leave it out", name)
		case foldName(name) == methodOverride:
			return "", errors.New("its parameter _method could change the request's method: leave that out")
		case hasValue:
			pairs = append(pairs, url.QueryEscape(name)+"="+url.QueryEscape(value))
		default:
			pairs = append(pairs, url.QueryEscape(name))
		}
	}
	return strings.TrimPrefix(strings.Join(pairs, "&"), "&"), nil
}

// overridesMethod reports whether a body has [methodOverride] where a server would look for it: as a
// key of its JSON object, or in a text that is read as a form.
func overridesMethod(request Request) bool {
	body := []byte(request.JSON)
	if request.Text != nil {
		body = []byte(*request.Text)
		for pair := range strings.SplitSeq(*request.Text, "&") {
			if name, _, hasValue := splitPair(pair); hasValue && foldName(name) == methodOverride {
				return true
			}
		}
	}
	var object map[string]json.RawMessage
	_ = json.Unmarshal(body, &object) // Anything else has no keys.
	_, found := object[methodOverride]
	return found
}

// fixed returns the value of the base's parameter that a server could take name for, as some take
// key[] or key[ne] for key.
func (s scope) fixed(name string) (value string, found bool) {
	stem, _, _ := strings.Cut(name, "[")
	for pair := range strings.SplitSeq(s.base.RawQuery, "&") {
		own, value, _ := splitPair(pair)
		own = foldName(strings.TrimSuffix(own, "[]"))
		if own != "" && (own == foldName(name) || own == foldName(stem)) {
			return value, true
		}
	}
	return "", false
}

func splitPair(pair string) (name, value string, hasValue bool) {
	decode := func(text string) string {
		if plain, err := url.QueryUnescape(text); err == nil {
			return plain
		}
		return text
	}
	name, value, hasValue = strings.Cut(pair, "=")
	return decode(name), decode(value), hasValue
}

var nameFolder = strings.NewReplacer(".", "_", " ", "_")

// foldName gives one spelling to the names that some server takes for the same, such as api_key
// and API.KEY.
func foldName(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	return nameFolder.Replace(strings.ToLower(strings.TrimSpace(name)))
}
