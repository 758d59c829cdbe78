package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Past these limits, validating a value would cost far more than its length.
const (
	maxDepth          = 200
	maxNumberBytes    = 4300
	maxExponentDigits = 3
)

// decode reads one JSON value, with its numbers exact.
func decode(text string) (any, error) {
	if data := []byte(text); !json.Valid(data) {
		return nil, syntaxError(text, json.Unmarshal(data, new(json.RawMessage)))
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return value, checkLimits(value, 0)
}

func syntaxError(text string, err error) error {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return err
	}
	const shown = 40
	end := min(int(syntax.Offset), len(text))
	return fmt.Errorf("the JSON is not valid: %w, at the end of `%s`", err,
		strings.ToValidUTF8(strings.Join(strings.Fields(text[max(0, end-shown):end]), " "), ""))
}

func checkLimits(value any, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("the JSON is nested more than %d deep", maxDepth)
	}
	switch value := value.(type) {
	case json.Number:
		_, exponent, _ := strings.Cut(strings.ToLower(string(value)), "e")
		if len(value) > maxNumberBytes || len(strings.TrimLeft(exponent, "+-0")) > maxExponentDigits {
			return fmt.Errorf("the number %.20s… has more than %d digits, or more than %d in its exponent",
				value, maxNumberBytes, maxExponentDigits)
		}
	case []any:
		for _, item := range value {
			if err := checkLimits(item, depth+1); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, item := range value {
			if err := checkLimits(item, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}
