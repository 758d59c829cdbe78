package server

import (
	"maps"
	"reflect"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/server/openapi"
	"github.com/dormouse/dormouse/store"
)

// eventBodies has one of each type of event that a transcript holds.
var eventBodies = []store.Body{
	store.Speech{}, store.UserMessage{}, store.ModelResponse{}, store.RequestUsage{}, store.ToolResult{}, store.HostCall{},
	store.Briefing{}, store.Packages{}, store.Notice{}, store.Jobs{}, store.Compaction{},
}

// turnForm stands for the fields that [Handler.readTurnForm] reads.
type turnForm struct{}

// schemaNames become the names of a generated client's classes, so none may change. Other types have their own.
var schemaNames = map[reflect.Type]string{
	reflect.TypeFor[listedSession]():       "Session",
	reflect.TypeFor[explanation]():         "Explanation",
	reflect.TypeFor[api.Status]():          "Status",
	reflect.TypeFor[api.Context]():         "Context",
	reflect.TypeFor[api.Vars]():            "Vars",
	reflect.TypeFor[api.Schema]():          "JSONSchema",
	reflect.TypeFor[api.Verdict]():         "VerdictRequest",
	reflect.TypeFor[store.FollowUp]():      "Hold",
	reflect.TypeFor[store.File]():          "StoredFile",
	reflect.TypeFor[sessions.Outcome]():    "TurnResult",
	reflect.TypeFor[chains.Request]():      "RunRequest",
	reflect.TypeFor[chains.BatchRequest](): "BatchRequest",
}

// newSchemas describes what the types of the routes cannot show: JSON that they write themselves, and values that they refuse.
func newSchemas() *openapi.Schemas {
	s := &openapi.Schemas{Names: schemaNames}
	is := func(schema object) func() object { return func() object { return maps.Clone(schema) } }
	s.Custom = map[reflect.Type]func() object{
		reflect.TypeFor[api.Status](): is(object{"type": "string", "enum": append([]string{string(api.StatusPending)}, sessions.Statuses...)}),
		reflect.TypeFor[api.Duration](): is(object{
			"type": []string{"string", "number"}, "description": `A duration such as "30s", "5m" or "2d", or a number of seconds.`,
		}),
		reflect.TypeFor[api.Context](): is(object{
			"type": "object", "additionalProperties": object{"type": "string"}, "description": "Whom the work is for. Tools get it, and the model does not.",
		}),
		reflect.TypeFor[api.Vars]():     is(object{"type": "object", "description": "What fills the placeholders. A value that is not a string becomes its JSON."}),
		reflect.TypeFor[api.Schema]():   is(object{"type": "object"}),
		reflect.TypeFor[api.Packages](): is(object{"type": "array", "items": object{"type": "string"}}),
		reflect.TypeFor[store.JSON]():   is(object{}),

		reflect.TypeFor[pageLimit]():    is(object{"type": "integer", "minimum": 1, "maximum": maxPage}),
		reflect.TypeFor[eventSeq]():     is(object{"type": "integer", "format": "int64", "minimum": 0}),
		reflect.TypeFor[waitSeconds]():  is(object{"type": "number", "minimum": 0}),
		reflect.TypeFor[sessionOrder](): is(object{"type": "string", "enum": []string{"created", "updated"}}),
		reflect.TypeFor[fileType]():     is(object{"type": "string", "enum": slices.Sorted(maps.Values(fileTypes))}),

		reflect.TypeFor[store.Event]():         func() object { return anyEventSchema(s) },
		reflect.TypeFor[api.TurnInput]():       func() object { return turnSchema(s) },
		reflect.TypeFor[turnForm]():            func() object { return formSchema(s) },
		reflect.TypeFor[chains.Request]():      func() object { return runSchema(s, reflect.TypeFor[chains.Request]()) },
		reflect.TypeFor[chains.BatchRequest](): func() object { return runSchema(s, reflect.TypeFor[chains.BatchRequest]()) },
	}
	return s
}

func propertiesOf(schema object) object { return schema["properties"].(object) }

func turnSchema(s *openapi.Schemas) object {
	schema := s.Fields(reflect.TypeFor[api.TurnInput]())
	properties := propertiesOf(schema)
	delete(properties, "prompt_blob")
	delete(properties, "files_blob")
	properties["nudge"] = s.Of(false)
	properties["max_steps"] = object{"type": "integer", "minimum": 1}
	return schema
}

func formSchema(s *openapi.Schemas) object {
	return object{"type": "object", "additionalProperties": false, "properties": object{
		"input": s.Of(api.TurnInput{}),
		"files": object{"type": "array", "items": binary(), "description": "Each has its path in the workspace for its filename."},
	}}
}

func runSchema(s *openapi.Schemas, t reflect.Type) object {
	schema := s.Fields(t)
	properties := propertiesOf(schema)
	delete(properties, "input_blob")
	delete(properties, "claim")
	properties["id"] = object{"type": "string", "maxLength": limits.MaxNameBytes, "description": "With none, a new one is made."}
	properties["chain"] = object{"anyOf": []object{s.Of(""), s.Of(api.Chain{})}, "description": "A saved chain's name, or a whole one."}
	return schema
}

func anyEventSchema(s *openapi.Schemas) object {
	var kinds []object
	byType := object{}
	for _, body := range eventBodies {
		kind := s.Define(reflect.TypeOf(body), func() object { return eventSchema(s, body) })
		kinds = append(kinds, kind)
		byType[body.Type()] = kind["$ref"]
	}
	return object{"oneOf": kinds, "discriminator": object{"propertyName": "type", "mapping": byType}}
}

// eventSchema describes the flat form of [store.Event].
func eventSchema(s *openapi.Schemas, body store.Body) object {
	schema := s.Fields(reflect.TypeOf(body))
	maps.Copy(propertiesOf(schema), object{
		"id": s.Of(""), "seq": s.Of(store.Event{}.Seq), "at": s.Of(store.Event{}.At), "type": object{"type": "string", "const": body.Type()},
	})
	schema["required"] = append([]string{"id", "seq", "at", "type"}, schema["required"].([]string)...)
	return schema
}
