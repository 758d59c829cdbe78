package chainfile

import (
	"bytes"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/records"
	"github.com/dormouse/dormouse/internal/textfile"
)

// ReadVar returns the text of a file of up to [api.MaxVarsBytes], without the blank space at its end.
func ReadVar(path string) (string, error) {
	text, err := textfile.ReadStrict(path, api.MaxVarsBytes)
	return string(bytes.TrimRight(text, " \t\n")), err
}

// ReadVars returns the variables in a file that holds one object.
func ReadVars(path string) (api.Vars, error) {
	return read(path, asWritten, func(documents []document) (api.Vars, error) {
		if len(documents) > 1 {
			return nil, fmt.Errorf("it holds %d documents: keep one set of variables in it, or run each as a row with --each", len(documents))
		}
		return documents[0].vars()
	})
}

// RowVars returns the variables in a row of a batch. Its error, which may be the record's own,
// names the line.
func RowVars(record records.Record) (api.Vars, error) {
	if record.Err != nil {
		return nil, record.Err
	}
	vars, err := document(record.JSON).vars()
	if err == nil {
		_, err = findDuplicate(record.JSON)
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", record.Line, err)
	}
	return vars, nil
}

func (d document) vars() (vars api.Vars, err error) {
	if err := vars.UnmarshalJSON(d); err != nil {
		return nil, err
	}
	return vars, vars.Validate()
}
