package chainfile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// ReadVar returns the text of a file of up to [limits.MaxVarsBytes], without the blank space at its end.
func ReadVar(path string, encoding textfile.Encoding) (string, error) {
	text, err := encoding.Read(path, limits.MaxVarsBytes)
	return string(bytes.TrimRight(text, " \t\n")), err
}

// ReadVars returns the variables in a file that holds one object.
func ReadVars(path string, encoding textfile.Encoding) (api.Vars, error) {
	return read(path, encoding, yamltext.All(yamltext.AsWritten), func(documents []document) (api.Vars, error) {
		if len(documents) > 1 {
			return nil, fmt.Errorf("it holds %d documents: keep one set of variables in it, or run each as a row with --each", len(documents))
		}
		return documents[0].vars()
	})
}

// RowVars returns the variables in a row of a batch. A null is empty, as a table's cell would be. The error,
// which may be the record's own, names the row's place.
func RowVars(record records.Record) (api.Vars, error) {
	if record.Err != nil {
		return nil, record.Err
	}
	vars, err := document(record.JSON).vars()
	if err == nil {
		err = yamltext.CheckKeys(record.JSON)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", record.Place(), err)
	}
	var keys map[string]skipped
	_ = json.Unmarshal(record.JSON, &keys) // It was an object just now.
	for key := range keys {
		if _, given := vars[key]; !given {
			vars[key] = ""
		}
	}
	return vars, nil
}

func (d document) vars() (vars api.Vars, err error) {
	if err := vars.UnmarshalJSON(d); err != nil {
		return nil, err
	}
	return vars, vars.Validate()
}
