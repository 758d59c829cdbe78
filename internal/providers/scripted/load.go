package scripted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

const maxFileSize = 8 << 20

// load reads a script afresh, so that an edit shows at the next step.
func load(path string) (script, error) {
	if !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
		return script{}, errors.New("it is not YAML or JSON; name a file that ends in .yaml, .yml or .json")
	}
	// Look before opening, which would block on a pipe.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return script{}, errors.New("the worker has no such file; give its absolute path")
	case err != nil:
		return script{}, err
	case !info.Mode().IsRegular():
		return script{}, errors.New("it is not a regular file")
	}

	data, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return script{}, err
	}
	document, err := yamltext.Parse(path, data, layout)
	if err != nil {
		return script{}, fmt.Errorf(`%w; code can go in a block after "code: |"`, err)
	}
	return parse(document)
}

// layout keeps the types of a tool's arguments. All else in a script is text.
func layout(path []string) yamltext.Place {
	if len(path) > 0 && strings.EqualFold(path[len(path)-1], "arguments") {
		return yamltext.Data
	}
	return yamltext.Text
}
