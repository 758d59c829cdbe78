package config

import "maps"

// Without returns settings in which one counts as not given, and so is neither checked against a
// worker's nor handed on to an engine. It is for a command that uses a worker's setting itself.
func (s *Settings) Without(name string) *Settings {
	rest := *s
	rest.sources = maps.Clone(s.sources)
	delete(rest.sources, name)
	return &rest
}
