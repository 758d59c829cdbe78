package yamltext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// parseJSON returns the values in text, which may follow one another as in JSONL.
func parseJSON(text []byte) (documents []json.RawMessage, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: %w: fix the JSON there", lineAt(text, syntax.Offset-1), err)
		}
		if err != nil {
			return nil, errors.New("the JSON is cut short: check that every bracket and quote is closed")
		}
		if offset, err := findDuplicate(value); err != nil {
			return nil, fmt.Errorf("line %d: %w", lineAt(text, decoder.InputOffset()-int64(len(value))+offset), err)
		}
		documents = append(documents, value)
	}
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), int64(len(text)))], []byte("\n"))
}

// findDuplicate refuses a key that an object has twice, of which encoding/json would keep the last.
func findDuplicate(valid []byte) (offset int64, err error) {
	decoder := json.NewDecoder(bytes.NewReader(valid))
	decoder.UseNumber()
	err = checkKeys(decoder)
	return decoder.InputOffset(), err
}

// CheckKeys refuses valid JSON in which an object has a key twice.
func CheckKeys(valid []byte) error {
	_, err := findDuplicate(valid)
	return err
}

func checkKeys(decoder *json.Decoder) error {
	opening, err := decoder.Token()
	if _, nests := opening.(json.Delim); !nests {
		return err
	}
	seen := map[json.Token]bool{}
	for decoder.More() {
		if opening == json.Delim('{') {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			if seen[key] {
				return duplicate(fmt.Sprint(key))
			}
			seen[key] = true
		}
		if err := checkKeys(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

func duplicate(key string) error {
	return fmt.Errorf("the key %.60q is there twice: keep one of them", key)
}
