package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/dormouse/dormouse/internal/textfile"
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
	document, err := decode(data)
	if err != nil {
		return script{}, err
	}
	return parse(document)
}

// decode tries JSON first, which is faster, and exact about tabs and escapes.
func decode(data []byte) (any, error) {
	var document any
	if json.Unmarshal(data, &document) == nil {
		return document, nil
	}
	err := yaml.Unmarshal(data, &document)
	if err == nil {
		return document, nil
	}
	// The parser's own message quotes the lines around the fault.
	where := ""
	if fault, ok := errors.AsType[yaml.Error](err); ok && fault.GetToken() != nil {
		where = fmt.Sprintf(" at line %d", fault.GetToken().Position.Line)
	}
	return nil, fmt.Errorf(`it is not valid YAML or JSON%s; code with a colon needs quotes, or a block after "code: |"`, where)
}
