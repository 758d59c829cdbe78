package packages

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/requirement"
)

// A Request asks for the versions of some packages, and of all that those need.
type Request struct {
	Requirements []string
	// Recorded are the versions that were resolved before, each as NAME==VERSION. None changes unless New, the
	// requirements that have been added since, cannot be met otherwise.
	Recorded, New []string
}

// Resolve returns every version that a request comes to, each as NAME==VERSION, in order.
func (in Installer) Resolve(ctx context.Context, request Request) (versions []string, err error) {
	if len(request.New) > 0 {
		in.Progress("resolving " + phrase.List(request.New, 6))
	}
	// To hide a package of the interpreter behind another version could break those that it has beside it.
	preferred := requirement.Merge(in.own(), []string{pinned.Cloudpickle.Name + "==" + pinned.Cloudpickle.Version}, request.Recorded)
	named := requirement.Names(request.New)
	kept := slices.DeleteFunc(slices.Clone(request.Recorded), func(pin string) bool { return slices.Contains(named, requirement.Name(pin)) })
	err = in.do(ctx, nil, func(ctx context.Context, i *install) error {
		versions, err = i.resolve(ctx, request.Requirements, kept, preferred)
		if isUnavailable(err) && len(kept) > 0 && len(request.New) > 0 {
			versions, err = i.resolve(ctx, request.Requirements, nil, preferred)
		}
		if err == nil {
			versions, err = i.keepUnneeded(ctx, request, versions)
		}
		return err
	})
	return versions, err
}

// keepUnneeded adds to some versions the recorded packages that nothing needs any more, if those fit. Variables may have
// been pickled with them.
func (i *install) keepUnneeded(ctx context.Context, request Request, versions []string) ([]string, error) {
	all := requirement.Merge(request.Recorded, versions)
	if len(all) == len(versions) {
		return versions, nil
	}
	all, err := i.resolve(ctx, slices.Concat(request.Requirements, all), nil, nil)
	if isUnavailable(err) {
		return versions, nil
	}
	return all, err
}

var pinLine = regexp.MustCompile(`^([\w.-]+)(?:\[.*\])?==([\w.+!-]+)`)

// resolve meets the requirements with the kept versions, and with the preferred ones where those fit.
func (i *install) resolve(ctx context.Context, requirements, kept, preferred []string) (versions []string, _ error) {
	if err := requirement.Check(requirements...); err != nil {
		return nil, &UnavailableError{err.Error()}
	}
	if _, err := i.write("kept.txt", kept); err != nil {
		return nil, err
	}
	input, err := i.write("requirements.in", append([]string{"-c kept.txt"}, requirements...))
	if err != nil {
		return nil, err
	}
	output, err := i.write("requirements.txt", preferred) // uv prefers the versions in the file that it replaces.
	if err != nil {
		return nil, err
	}
	if err := i.pip(ctx, "compile", input, "--output-file", output, "--no-universal"); err != nil {
		return nil, err
	}
	resolved, err := os.ReadFile(output)
	for line := range strings.Lines(string(resolved)) {
		if pin := pinLine.FindStringSubmatch(line); pin != nil {
			versions = append(versions, pin[1]+"=="+pin[2])
		} else if !strings.ContainsAny(line[:1], "#- \n") {
			return nil, &UnavailableError{strings.Fields(line)[0] + " would not come from an index, so its version cannot be recorded: take it out of uv's overrides"}
		}
	}
	return versions, err
}

var metadataFolder = regexp.MustCompile(`^([\w.]+)-([0-9][\w.+!]*)(?:-py[\d.]+)?\.(?:dist|egg)-info$`)

// own returns the versions of the interpreter's own packages.
func (in Installer) own() (versions []string) {
	for _, site := range slices.Backward(in.Python.Sites) { // The first hides the others.
		var here []string
		entries, _ := os.ReadDir(site) // What cannot be listed cannot be imported.
		for _, entry := range entries {
			if match := metadataFolder.FindStringSubmatch(entry.Name()); match != nil && requirement.Check(match[1]) == nil {
				here = append(here, requirement.Name(match[1])+"=="+match[2])
			}
		}
		versions = requirement.Merge(versions, here)
	}
	return versions
}

// A Change is a package that has another version than it had.
type Change struct{ Name, From, To string }

func (c Change) String() string { return fmt.Sprintf("%s from %s to %s", c.Name, c.From, c.To) }

// Changes compares what the interpreter imports with one list of versions over its own, and with another.
func (in Installer) Changes(before, after []string) (changes []Change) {
	own := in.own()
	from, to := ByName(slices.Concat(own, before)), ByName(slices.Concat(own, after))
	for _, name := range slices.Sorted(maps.Keys(to)) {
		if from[name] != "" && from[name] != to[name] {
			changes = append(changes, Change{name, from[name], to[name]})
		}
	}
	return changes
}

// ByName maps the name in each NAME==VERSION to its version.
func ByName(versions []string) map[string]string {
	byName := map[string]string{}
	for _, pin := range versions {
		name, version, _ := strings.Cut(pin, "==")
		byName[name] = version
	}
	return byName
}
