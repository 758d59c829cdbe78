// Package schema finds the JSON in a model's reply and checks it against a JSON Schema. It reads no file
// and calls no server, whatever a schema refers to.
package schema

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// folder and location are where a schema is said to be, for its references to be relative to.
	folder   = "schema:///"
	location = folder + "result_schema"

	cacheSize = 64
)

// cache spares the rows of a batch from each compiling the same schema.
var cache, _ = lru.New[[sha256.Size]byte, *Schema](cacheSize) // It fails only for a size below 1.

// Schema is a compiled JSON Schema. Many goroutines may use one.
type Schema struct {
	compiled *jsonschema.Schema
	document any
	// scalar means that the schema asks for a string, a number or a boolean.
	scalar bool
}

// Compile reads a JSON Schema, of draft 2020-12 unless its $schema names another. It ignores unknown
// keywords, as a tool's schema may have any: see [Validate].
func Compile(raw json.RawMessage) (*Schema, error) {
	key := sha256.Sum256(raw)
	if s, ok := cache.Get(key); ok {
		return s, nil
	}
	document, err := decode(string(raw))
	if err != nil {
		return nil, fmt.Errorf("the schema cannot be read: %w", err)
	}
	standard, err := decode(string(Standard(raw)))
	if err != nil {
		return nil, fmt.Errorf("the schema cannot be read: %w", err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // It knows no scheme, so it loads nothing.
	compiler.UseRegexpEngine(compilePattern)
	compiler.AssertFormat()
	for _, format := range formats {
		compiler.RegisterFormat(format)
	}
	if err := compiler.AddResource(location, standard); err != nil {
		return nil, compileError(err)
	}
	compiled, err := compiler.Compile(location)
	if err != nil {
		return nil, compileError(err)
	}
	s := &Schema{compiled: compiled, document: document, scalar: wantsScalar(compiled, map[*jsonschema.Schema]bool{})}
	cache.Add(key, s)
	return s, nil
}

func compileError(err error) error {
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("the schema refers to %.200q, and no file or URL is ever loaded: put what it needs under $defs",
			strings.TrimPrefix(load.URL, folder))
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if mismatch, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return fmt.Errorf("the schema is not valid JSON Schema: %s", explain(mismatch))
		}
	}
	return fmt.Errorf("the schema is not valid JSON Schema: %.300s", strings.ReplaceAll(err.Error(), location, ""))
}

func wantsScalar(s *jsonschema.Schema, seen map[*jsonschema.Schema]bool) bool {
	if s == nil || seen[s] {
		return false
	}
	seen[s] = true
	if s.Types != nil {
		return slices.ContainsFunc(s.Types.ToStrings(), func(name string) bool {
			return name != "object" && name != "array" && name != "null"
		})
	}
	return s.Enum != nil || s.Const != nil || wantsScalar(s.Ref, seen) ||
		slices.ContainsFunc(slices.Concat(s.AnyOf, s.OneOf, s.AllOf), func(part *jsonschema.Schema) bool {
			return wantsScalar(part, seen)
		})
}

// Check reports how a JSON value fails the schema, in the words of [Schema.Read].
func (s *Schema) Check(value json.RawMessage) error {
	decoded, err := decode(string(value))
	if err != nil {
		return err
	}
	return forModel(s.compiled.Validate(decoded))
}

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
