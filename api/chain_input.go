package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// Vars fill a chain's placeholders.
type Vars map[string]string

// UnmarshalJSON reads an object. A value that is not a string becomes its compact JSON, and a null
// is absent.
func (v *Vars) UnmarshalJSON(data []byte) error {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil {
		return mismatch(data, `names and values such as {"text": "…"}`)
	}
	if object == nil {
		return nil
	}
	*v = make(Vars, len(object))
	for name, value := range object {
		var s string
		if json.Unmarshal(value, &s) != nil {
			var compact bytes.Buffer
			_ = json.Compact(&compact, value) // It has just been parsed.
			s = compact.String()
		}
		if !isNull(value) {
			(*v)[name] = s
		}
	}
	return nil
}

// Validate refuses variables that are over 32 MiB together.
func (v Vars) Validate() error {
	size := 0
	for name, value := range v {
		size += len(name) + len(value)
	}
	if size > limits.MaxVarsBytes {
		return fmt.Errorf("vars: %d bytes is over the limit of %d: split the text into rows of a batch", size, limits.MaxVarsBytes)
	}
	return nil
}

// ChainInput starts a run. Exactly one of Name, Chain and Resume says of what.
//
// If the store has a run of the same id, each task that completed there is kept, as long as it
// would send the same messages to the same model.
type ChainInput struct {
	// Name is that of a chain in the store.
	Name  string `json:"name,omitempty"`
	Chain *Chain `json:"chain,omitempty"`
	// Resume goes on with the stored run of this id, from the snapshots that it took at its start.
	// Vars are added to those that it had.
	Resume bool `json:"resume,omitempty"`
	Vars   Vars `json:"vars,omitempty"`
	// Model, as "provider/name", replaces the strategy and model of every task that has yet to run.
	Model string `json:"model,omitempty"`
	// Fresh runs every task, also those that have completed.
	Fresh bool `json:"fresh,omitempty"`
	// Encoding, such as "windows-1252", is that of the files in the worker's prompt folder that are not
	// UTF-8. It defaults to the worker's own, which a submitted run always has.
	Encoding string `json:"encoding,omitempty"`
	// InputBlob stands alone, and names a blob in the store that holds an input too large for
	// Temporal's history. Package starter makes it.
	InputBlob string `json:"input_blob,omitempty"`
	// Claim is set by a scheduler, beside Resume. The run starts only if that claim on it is unused.
	Claim string `json:"claim,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *ChainInput) UnmarshalJSON(data []byte) error {
	if err := in.fields().read(data, `one JSON object such as {"name": "…", "vars": {…}}`); err != nil {
		return err
	}
	return in.Validate()
}

func (in *ChainInput) fields() fields {
	return fields{
		"name":       text(&in.Name),
		"chain":      nested(&in.Chain),
		"resume":     into(&in.Resume, wantBool),
		"vars":       nested(&in.Vars),
		"model":      into(&in.Model, `a string such as "openai/gpt-6.2-sol"`),
		"fresh":      into(&in.Fresh, wantBool),
		"encoding":   into(&in.Encoding, `a string such as "windows-1252"`),
		"input_blob": into(&in.InputBlob, "a string"),
		"claim":      into(&in.Claim, "a string"),
	}
}

// Validate reports the first value that a run cannot use, by its JSON key.
func (in ChainInput) Validate() error {
	sources := 0
	for _, given := range []bool{in.Name != "", in.Chain != nil, in.Resume, in.InputBlob != ""} {
		if given {
			sources++
		}
	}
	if sources != 1 {
		return errors.New(`give exactly one of "name" (a stored chain), "chain" (a whole one) and "resume": true`)
	}
	if in.Chain != nil {
		if err := in.Chain.Validate(); err != nil {
			return fmt.Errorf("chain: %w", err)
		}
	}
	return errors.Join(checkModel(in.Model), in.Vars.Validate())
}

// ChainState is a run's answer to [QueryStatus].
type ChainState struct {
	Status Status `json:"status"`
	// Done of the run's Tasks have completed, and those named in Running are under way.
	Done    int      `json:"done"`
	Tasks   int      `json:"tasks"`
	Running []string `json:"running,omitempty"`
}
