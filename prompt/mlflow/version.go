package mlflow

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/prompt/internal/chat"
)

// modelVersion is how MLflow stores a version of a prompt: as a model's, with all of it in tags.
type modelVersion struct {
	Version string
	Tags    []struct{ Key, Value string }
}

func latest(versions []modelVersion) *modelVersion {
	return new(slices.MaxFunc(versions, func(a, b modelVersion) int {
		return cmp.Or(cmp.Compare(len(a.Version), len(b.Version)), cmp.Compare(a.Version, b.Version))
	}))
}

func (v *modelVersion) tag(key string) string {
	for _, tag := range v.Tags {
		if tag.Key == key {
			return tag.Value
		}
	}
	return ""
}

func (v *modelVersion) prompt() (api.Prompt, error) {
	if !strings.EqualFold(v.tag("mlflow.prompt.is_prompt"), "true") {
		return api.Prompt{}, prompt.Invalidf("it is a model, not a prompt: check the id")
	}
	found := api.Prompt{
		Version:      v.Version,
		Syntax:       api.SyntaxMLflow,
		ResultSchema: resultSchema([]byte(v.tag("_mlflow_prompt_response_format"))),
		Options:      options([]byte(v.tag("_mlflow_prompt_model_config"))),
	}
	if template := v.tag("mlflow.prompt.text"); v.tag("_mlflow_prompt_type") == "chat" {
		var document any
		err := json.Unmarshal([]byte(template), &document)
		if err == nil {
			found.Messages, err = chat.Messages(document)
		}
		if err != nil {
			return api.Prompt{}, prompt.Invalidf("%w", err)
		}
	} else {
		found.Text = template
	}
	if jinja(found.Text) || slices.ContainsFunc(found.Messages, func(m api.PromptMessage) bool { return jinja(m.Content) }) {
		return api.Prompt{}, prompt.Invalidf("it is a Jinja template, with {%% and %%}: register a version that has only {{name}} placeholders")
	}
	return found, nil
}

// jinja reports whether a template is Jinja's, by the test that MLflow uses.
func jinja(template string) bool {
	return strings.Contains(template, "{%") && strings.Contains(template, "%}")
}

// resultSchema reads a response format. That is a JSON Schema, or what OpenAI's API takes.
func resultSchema(format json.RawMessage) json.RawMessage {
	var keys map[string]json.RawMessage
	if json.Unmarshal(format, &keys) != nil || len(keys) == 0 {
		return nil
	}
	switch kind := string(keys["type"]); {
	case kind == `"text"`:
		return nil
	case kind == `"json_object"`:
		return json.RawMessage(`{"type":"object"}`)
	case keys["json_schema"] != nil:
		return resultSchema(keys["json_schema"])
	case keys["schema"] != nil && (kind == "" || kind == `"json_schema"`):
		return keys["schema"]
	default:
		return format
	}
}

// options reads a model config. It is written for any client, so what we cannot use is dropped.
func options(config json.RawMessage) api.ModelOptions {
	var keys, extra map[string]json.RawMessage
	var known api.ModelOptions
	if json.Unmarshal(config, &keys) != nil {
		return known
	}
	_ = json.Unmarshal(keys["extra_params"], &extra) // It is optional.
	for _, settings := range []map[string]json.RawMessage{extra, keys} {
		for _, key := range slices.Sorted(maps.Keys(settings)) {
			one, err := json.Marshal(map[string]json.RawMessage{cmp.Or(synonyms[key], key): settings[key]})
			if err == nil && json.Unmarshal(one, new(api.ModelOptions)) == nil {
				_ = json.Unmarshal(one, &known) // It has just been read.
			}
		}
	}
	return known
}

var synonyms = map[string]string{"stop_sequences": "stop", "max_completion_tokens": "max_tokens"}
