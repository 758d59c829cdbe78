// Package openapi turns Go types into the named schemas of an OpenAPI 3.1 document, as package json reads and writes
// them. It knows no route, and no type of ours.
package openapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Object is any object of the document, such as a schema.
type Object = map[string]any

// Schemas collects the schemas that a document refers to.
type Schemas struct {
	// Names has the types whose own name would say too little, or be another's.
	Names map[reflect.Type]string
	// Custom describes the types that write their own JSON, and those that have only some of their kind's values.
	Custom map[reflect.Type]func() Object

	// Components has each schema that is referred to, by name.
	Components map[string]Object
	// Faults names the types that could not be described.
	Faults []error

	named map[reflect.Type]string
}

// Of returns the schema of a value's type. That of a struct is a reference to a component.
func (s *Schemas) Of(value any) Object { return s.of(reflect.TypeOf(value)) }

func (s *Schemas) of(t reflect.Type) Object {
	custom := s.Custom[t]
	switch {
	case t == reflect.TypeFor[time.Time]():
		return Object{"type": "string", "format": "date-time"}
	case t == reflect.TypeFor[json.RawMessage]() || t.Kind() == reflect.Interface:
		return Object{}
	case t.Kind() == reflect.Pointer:
		return s.of(t.Elem())
	case custom != nil && t.Kind() != reflect.Struct && s.Names[t] == "":
		return custom()
	case custom != nil:
		return s.Define(t, custom)
	case t.Implements(reflect.TypeFor[json.Marshaler]()):
		s.Faults = append(s.Faults, fmt.Errorf("%s writes its own JSON, and has no schema", t))
		return Object{}
	}
	switch t.Kind() {
	case reflect.Bool:
		return Object{"type": "boolean"}
	case reflect.String:
		return Object{"type": "string"}
	case reflect.Float32, reflect.Float64:
		return Object{"type": "number", "format": "double"}
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return Object{"type": "string", "contentEncoding": "base64"}
		}
		return Object{"type": "array", "items": s.of(t.Elem())}
	case reflect.Map:
		return Object{"type": "object", "additionalProperties": s.of(t.Elem())}
	case reflect.Struct:
		return s.Define(t, func() Object { return s.Fields(t) })
	default:
		return Object{"type": "integer", "format": "int64"}
	}
}

// Define makes a type a component, the first time that it is called for it, and returns the reference.
func (s *Schemas) Define(t reflect.Type, describe func() Object) Object {
	if t.Name() == "" {
		return describe()
	}
	if s.named == nil {
		s.named, s.Components = map[reflect.Type]string{}, map[string]Object{}
	}
	if s.named[t] == "" {
		name := s.nameOf(t)
		s.named[t], s.Components[name] = name, Object{} // A type may hold itself.
		s.Components[name] = describe()
	}
	return Object{"$ref": "#/components/schemas/" + s.named[t]}
}

func (s *Schemas) nameOf(t reflect.Type) string {
	if name, given := s.Names[t]; given {
		return name
	}
	name := capital(t.Name())
	if s.Components[name] != nil || slices.Contains(slices.Collect(maps.Values(s.Names)), name) {
		return capital(path.Base(t.PkgPath())) + name
	}
	return name
}

func capital(name string) string { return strings.ToUpper(name[:1]) + name[1:] }

// Fields describes a struct by its fields. One that reads its own JSON is what people write: it needs none of its
// keys, and refuses any other. Any other struct always has the keys that it does not omit.
func (s *Schemas) Fields(t reflect.Type) Object {
	properties, required := Object{}, []string{}
	for _, field := range jsonFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		schema := s.of(field.Type)
		omitted := strings.Contains(options, "omitzero") || strings.Contains(options, "omitempty") && field.Type.Kind() != reflect.Struct
		if !omitted {
			required = append(required, name)
		}
		if kind := field.Type.Kind(); !omitted && len(schema) > 0 && (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) {
			schema = Object{"anyOf": []Object{schema, {"type": "null"}}}
		}
		properties[name] = schema
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return Object{"type": "object", "properties": properties, "additionalProperties": false}
	}
	return Object{"type": "object", "properties": properties, "required": required}
}

// jsonFields returns a struct's fields that have a key, with those of the structs that it embeds. Its own hide those.
func jsonFields(t reflect.Type) (fields []reflect.StructField) {
	var embedded []reflect.StructField
	for field := range t.Fields() {
		switch tag := field.Tag.Get("json"); {
		case field.Anonymous && tag == "" && field.Type.Kind() == reflect.Struct:
			embedded = append(embedded, jsonFields(field.Type)...)
		case field.IsExported() && tag != "-":
			if keyOf(field) == "" {
				field.Tag = reflect.StructTag(fmt.Sprintf("json:%q", field.Name+tag))
			}
			fields = append(fields, field)
		}
	}
	embedded = slices.DeleteFunc(embedded, func(inner reflect.StructField) bool {
		return slices.ContainsFunc(fields, func(own reflect.StructField) bool { return keyOf(own) == keyOf(inner) })
	})
	return append(embedded, fields...)
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return key
}
