package mcp

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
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

// redactor hides whatever in a server's settings may be a key, for a server may repeat it, and what
// it says is stored.
func redactor(server Server) *secret.Redactor {
	var others []string
	for name, value := range server.Env {
		others = append(others, secret.InSetting(name, value)...)
	}
	others = append(others, secret.InArguments(server.Args)...)
	if u, err := url.Parse(server.URL); err == nil {
		others = append(others, strings.Split(u.Path, "/")...)
	}
	return secret.NewRedactor(server.URL, server.Headers, others...)
}
