package chains

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/starter"
)

// A Request is a run's input with its id. In JSON its "chain" may also be the name of a saved one.
type Request struct {
	// ID is the run's. A new run with none gets one.
	ID string `json:"id,omitempty"`
	api.ChainInput
}

// UnmarshalJSON reads strictly, and then validates.
func (r *Request) UnmarshalJSON(data []byte) error {
	keys, err := split(data, &r.ID)
	if err != nil {
		return err
	}
	return keys.into(&r.ChainInput)
}

// A BatchRequest is [Request] for a batch.
type BatchRequest struct {
	ID string `json:"id,omitempty"`
	api.BatchInput
	// rows stands in for the input's, which would lose the type of a row's id.
	rows []json.RawMessage
}

// UnmarshalJSON reads strictly, and then validates.
func (r *BatchRequest) UnmarshalJSON(data []byte) error {
	keys, err := split(data, &r.ID)
	if err != nil {
		return err
	}
	if err := keys.take("rows", &r.rows, "a list of objects"); err != nil {
		return err
	}
	return keys.into(&r.BatchInput)
}

// eachRow reads the rows as those of a JSON Lines file are read, except that no value can name a file.
func (r BatchRequest) eachRow(yield func(starter.Row, error) bool) {
	for i, data := range r.rows {
		row, err := chainfile.ParseRow(records.Record{Line: i + 1, JSON: data})
		if err != nil || !bytes.HasPrefix(data, []byte("{")) {
			yield(starter.Row{}, limits.Invalidf(`rows: item %d: got %.60s, want an object with no key twice, such as {"text": "…"}`, i+1, data))
			return
		}
		if !yield(starter.Row(row), nil) {
			return
		}
	}
}

// An object holds the keys of a request that have yet to be read.
type object map[string]json.RawMessage

// split reads a request's id, and returns the rest as the keys of a workflow's input.
func split(data []byte, id *string) (keys object, _ error) {
	if json.Unmarshal(data, &keys) != nil || keys == nil {
		return nil, errors.New(`want one JSON object such as {"chain": "NAME", "vars": {…}}`)
	}
	if err := keys.take("id", id, "a string"); err != nil {
		return nil, err
	}
	if keys["input_blob"] != nil || keys["claim"] != nil {
		return nil, errors.New("input_blob and claim name what is in the store, and are not taken here: leave them out")
	}
	switch source := keys["chain"]; {
	case bytes.HasPrefix(source, []byte(`"`)) && keys["name"] == nil:
		keys["name"] = source
		delete(keys, "chain")
	case bytes.HasPrefix(source, []byte("{")):
		definition, err := chainfile.ParseChain("chain", source)
		if err == nil {
			keys["chain"], err = plainjson.Marshal(definition)
		}
		if err != nil {
			return nil, fmt.Errorf("chain: %w", err)
		}
	}
	return keys, nil
}

// take reads a key, if it is there, and removes it.
func (o object) take(key string, value any, want string) error {
	data, given := o[key]
	delete(o, key)
	if given && json.Unmarshal(data, value) != nil {
		return fmt.Errorf("%s: got %.60s, want %s", key, data, want)
	}
	return nil
}

func (o object) into(input json.Unmarshaler) error {
	data, err := plainjson.Marshal(o)
	if err != nil {
		return err
	}
	return input.UnmarshalJSON(data)
}
