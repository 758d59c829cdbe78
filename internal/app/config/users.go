package config

import (
	"strings"

	"github.com/dormouse/dormouse/internal/engine/loopback"
)

// users is a repeatable flag's value, and so may be a list in the config file.
type users struct{ *loopback.Users }

func (u users) Type() string             { return "users" }
func (u users) GetSlice() []string       { return []string{u.String()} }
func (u users) Append(text string) error { return u.Set(text) }
func (u users) Set(text string) error    { return u.Replace([]string{u.String(), text}) }

func (u users) Replace(texts []string) error {
	parsed, err := loopback.ParseUsers(strings.Join(texts, ","))
	if err == nil {
		*u.Users = parsed
	}
	return err
}
