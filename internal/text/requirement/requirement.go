// Package requirement reads requests for Python packages, such as "pandas[excel]>=2". It takes only those that go by
// name, never an option, a path or a URL. It imports nothing of ours, so that any package can use it.
package requirement

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// MaxBytes is the most that one list of requirements may hold.
const MaxBytes = 32 << 10

const (
	word     = `[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?`
	extras   = `\[ *` + word + `(?: *, *` + word + `)* *\]`
	clause   = `(?:[<>]=?|[~!=]=) *v?[0-9][\w.*+!-]*`
	versions = clause + `(?: *, *` + clause + `)*`
	marker   = `;(?: *[\w'"<>=!~()][\w.'"<>=!~()*-]*)+`
)

var (
	grammar    = regexp.MustCompile(`^(` + word + `) *(` + extras + `)? *(?:` + versions + `|\( *` + versions + ` *\))? *(?:` + marker + `)?$`)
	archive    = regexp.MustCompile(`(?i)\.(whl|zip|tar|t[gbxl]z|tar\.\w+)$`) // An installer takes such a name for a file's.
	separators = regexp.MustCompile(`[-_.]+`)
)

// Check reports the first of some texts that is not a requirement by name.
func Check(texts ...string) error {
	if size := len(strings.Join(texts, " ")); size > MaxBytes {
		return fmt.Errorf("%d bytes is over the limit of %d: name fewer packages", size, MaxBytes)
	}
	for _, text := range texts {
		if name, _ := split(text); name == "" || archive.MatchString(name) {
			if strings.Contains(text, "://") { // It may hold a password.
				text = "a URL"
			}
			return fmt.Errorf(`%.80q is not one package by name: write it as "pandas", "pandas==2.3.1" or "httpx[http2]>=0.27,<1"`, text)
		}
	}
	return nil
}

func split(text string) (name, extras string) {
	if match := grammar.FindStringSubmatch(text); match != nil {
		return match[1], match[2]
	}
	return "", ""
}

// Name returns the name of a requirement's package, in the one spelling by which names compare.
func Name(text string) string {
	name, _ := split(text)
	return strings.ToLower(separators.ReplaceAllString(name, "-"))
}

// Names returns the [Name] of each requirement.
func Names(texts []string) (names []string) {
	for _, text := range texts {
		names = append(names, Name(text))
	}
	return names
}

// Merge joins lists into one that is sorted. Where several name a package, the last decides its version. No package
// and no extra is ever dropped.
func Merge(lists ...[]string) (merged []string) {
	decided := map[string][]string{} // the extras that each package has so far
	for _, list := range slices.Backward(lists) {
		later := maps.Clone(decided)
		for _, text := range list {
			name := Name(text)
			_, extras := split(text)
			switch {
			case later[name] == nil:
				merged = append(merged, text)
			case extras != "" && !slices.Contains(later[name], extras):
				merged = append(merged, name+extras)
			}
			decided[name] = append(decided[name], extras)
		}
	}
	slices.Sort(merged)
	return slices.Compact(merged)
}
