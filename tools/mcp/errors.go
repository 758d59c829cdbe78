package mcp

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// markedError is an error that errors.Is matches with its mark, whose text stays out of the message.
type markedError struct {
	text string
	mark error
}

func (e *markedError) Error() string { return e.text }
func (e *markedError) Unwrap() error { return e.mark }

func invalid(format string, args ...any) error {
	return &markedError{fmt.Sprintf(format, args...), ErrInvalid}
}

func list(names []string) string {
	return cmp.Or(strings.Join(names, ", "), "none")
}

// minSecret is the length below which a value is taken for a plain setting, such as "1" or "debug".
const minSecret = 8

// redactor hides whatever in a server's settings may be a key, for a server may repeat it in a
// complaint, and complaints are stored.
func redactor(server Server) *strings.Replacer {
	var secrets []string
	for _, value := range server.Headers {
		secrets = append(secrets, strings.Fields(value)...)
	}
	for _, value := range server.Env {
		if !strings.HasPrefix(value, "/") {
			secrets = append(secrets, value)
		}
	}
	if u, err := url.Parse(server.URL); err == nil {
		password, _ := u.User.Password()
		secrets = append(secrets, u.User.Username(), password, u.RawQuery)
		secrets = append(secrets, strings.Split(u.Path, "/")...)
		for _, values := range u.Query() {
			secrets = append(secrets, values...)
		}
	}
	// Longest first, since one may begin with another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}
