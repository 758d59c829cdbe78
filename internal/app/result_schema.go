package app

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// maxSchemaFile leaves room for the white space that a schema loses on its way into a turn's input.
const maxSchemaFile = 1 << 20

// ReadSchema takes a JSON object for a result's schema itself, and any other text for the path of its file,
// in JSON or YAML.
func ReadSchema(text string, encoding textfile.Encoding) (result api.Schema, err error) {
	document := []byte(text)
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		document, err = readSchemaFile(text, encoding)
		if err != nil {
			return "", err
		}
	}
	if err := result.UnmarshalJSON(document); err != nil {
		return "", err
	}
	return result, schema.Validate([]byte(result))
}

func readSchemaFile(path string, encoding textfile.Encoding) ([]byte, error) {
	text, err := encoding.Read(path, maxSchemaFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%w, or give the schema itself, such as '{"type": "integer"}'`, err)
	}
	if err != nil {
		return nil, err
	}
	document, err := yamltext.Document(path, text, yamltext.All(yamltext.Schema))
	if err == nil && string(document) == "null" {
		err = errors.New("it is empty: check that it was saved")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", textfile.Name(path), err)
	}
	return document, nil
}
