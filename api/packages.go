package api

import (
	"encoding/json"
	"strings"
)

// Packages names Python packages, one to a line, such as "pandas\nhttpx[http2]>=0.27". In JSON it is a list of strings.
type Packages string

// List returns each package's requirement.
func (p Packages) List() (requirements []string) {
	for line := range strings.Lines(string(p)) {
		if line := strings.TrimSpace(line); line != "" {
			requirements = append(requirements, line)
		}
	}
	return requirements
}

// MarshalJSON writes the list.
func (p Packages) MarshalJSON() ([]byte, error) { return json.Marshal(append([]string{}, p.List()...)) }

// UnmarshalJSON reads a list of strings, or one string.
func (p *Packages) UnmarshalJSON(data []byte) error {
	lines := make([]string, 1)
	if json.Unmarshal(data, &lines[0]) != nil && json.Unmarshal(data, &lines) != nil {
		return mismatch(data, `a list such as ["pandas", "httpx>=0.27"]`)
	}
	*p = Packages(strings.Join(lines, "\n"))
	return nil
}
