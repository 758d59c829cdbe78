package config

import (
	"errors"
	"net/url"
	"strings"

	"github.com/spf13/pflag"
)

// URL is a flag that takes the address of a site, to which a path can be added. It drops a last slash.
func URL(target *string) pflag.Value { return siteURL{value[string]{target, "url"}} }

type siteURL struct{ pflag.Value }

func (s siteURL) Set(text string) error {
	if u, err := url.Parse(text); err == nil && u.User != nil || strings.ContainsAny(text, "?#") {
		return errors.New("it has a user, a query or a fragment: give only a host and perhaps a path, such as https://agents.example.com")
	}
	return s.Value.Set(strings.TrimRight(text, "/"))
}
