// Package pydantic has a Pydantic class's own Python give its JSON Schema, and run its validators. Importing
// a module runs its code, so a caller asks [Allowed] or [Permits] first about any name that is not its own user's.
package pydantic

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const identifier = `[\pL\p{Nl}_][\pL\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*`

var dotted = regexp.MustCompile(`^` + identifier + `(\.` + identifier + `)*$`)

// Class names a Pydantic model. Name has dots if the class is nested in another.
type Class struct{ Module, Name string }

// Allowed reports whether module is one of modules, or a submodule of one.
func Allowed(modules []string, module string) bool {
	return dotted.MatchString(module) && slices.ContainsFunc(modules, func(entry string) bool {
		return module == entry || strings.HasPrefix(module, entry+".")
	})
}

// Source is a class, and how to import it.
type Source struct {
	Class
	Python string
	// Path has the folders that go first on sys.path.
	Path []string
	// Dir is the working folder, if it is not the caller's.
	Dir string
}

var isKey = regexp.MustCompile(`^[0-9a-f]{32}$`)

func (s Source) key() string { return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", s))) }

// Description is what an import tells of a class.
type Description struct {
	// Schema has the fields in their order.
	Schema json.RawMessage
	// Validators is a hash of the code of what the class checks beyond its schema. It is "" if there is none.
	Validators string
	// Source imports the same class from any folder, and whatever the environment.
	Source Source
}

// Describe imports a class, which must be defined in the same top-level package as its module. Python gets
// 60 seconds.
func Describe(ctx context.Context, source Source) (Description, error) {
	p, described, err := start(ctx, source)
	if err == nil {
		p.stop()
	}
	return described, err
}

func (c Class) wrap(err error) error {
	return fmt.Errorf("result class %s.%s: %w", c.Module, c.Name, err)
}

func (c Class) check() error {
	switch {
	case !dotted.MatchString(c.Module):
		return fmt.Errorf("result_module_name %.80q is not a module's name: write it as for import, such as app.models", c.Module)
	case !dotted.MatchString(c.Name):
		return fmt.Errorf("result_class_name %.80q is not a class's name: give one such as Summary", c.Name)
	case slices.Contains(strings.Split(c.Module, "."), "__main__"):
		return fmt.Errorf("%s is a program, which cannot be imported: move %s to a module, and name that in result_module_name", c.Module, c.Name)
	}
	return nil
}
