package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// maxSchemaFile leaves room for the white space that a schema loses on its way into a turn's input.
const maxSchemaFile = 1 << 20

// bindSettings declares the flags for a turn's profile, budget, result and effort. [app.connectFor] checks them
// against the worker's profiles and prices.
func (a *cli) bindSettings(cmd *cobra.Command, in *api.TurnInput) {
	flags := cmd.Flags()
	flags.Var(setter{"name", func(text string) error {
		if in.Agent = text; text == "" {
			return errors.New("it is empty: name a profile under agents in the config file")
		}
		return nil
	}}, "agent", "a profile from the config file; the session remembers it")
	flags.Var(setter{"count", func(text string) (err error) {
		if in.Budget.Tokens, err = strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64); err != nil || in.Budget.Tokens < 1 {
			return fmt.Errorf("%q is not a whole number above zero: use digits, such as 100000", text)
		}
		return nil
	}}, "budget-tokens", "the most tokens that the agent and its children may use")
	flags.Var(setter{"dollars", func(text string) error {
		usd, err := strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
		if err != nil || usd <= 0 || math.IsNaN(usd) || math.IsInf(usd, 0) {
			return fmt.Errorf("%q is not a number of dollars above zero: use one such as 2.50", text)
		}
		in.Budget.USD = usd
		return nil
	}}, "budget-usd", "the most that they may spend; the config file must have the model's price")
	flags.Var((*durationFlag)(&in.Budget.Per), "budget-per", "the period after which the budget renews (default: it is for this turn)")
	flags.Var(setter{"file|json", func(text string) error {
		a.afterLoad = append(a.afterLoad, func() (err error) {
			if in.ResultSchema, err = readSchema(text, a.settings.Encoding); err != nil {
				return usagef("%s: %w", a.settings.Source("result-schema"), err)
			}
			return nil
		})
		return nil
	}}, "result-schema", "a JSON Schema, in JSON or YAML, that the value given to runtime.finish must fit")
	flags.Var(setter{"level", func(text string) error {
		effort := strings.ToLower(strings.TrimSpace(text))
		if effort == "" {
			return errors.New("it is empty: use a level that the model knows, such as low, medium or high")
		}
		in.Options = &api.ModelOptions{ReasoningEffort: effort}
		return nil
	}}, "reasoning-effort", "how hard the model thinks in this turn, such as low, medium or high")
	_ = cmd.RegisterFlagCompletionFunc("agent", a.completeAgent) // It fails only for a flag that is missing.
}

// setter is a flag with no default, whose value goes where set puts it.
type setter struct {
	kind string
	set  func(text string) error
}

func (s setter) Type() string          { return s.kind }
func (s setter) String() string        { return "" }
func (s setter) Set(text string) error { return s.set(text) }

// readSchema takes a JSON object for the schema itself, and any other text for its file.
func readSchema(text string, encoding textfile.Encoding) (result api.Schema, err error) {
	data := []byte(text)
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		if data, err = readSchemaFile(text, encoding); err != nil {
			return "", err
		}
	}
	if err := result.UnmarshalJSON(data); err != nil {
		return "", err
	}
	return result, schema.Validate([]byte(result))
}

func readSchemaFile(path string, encoding textfile.Encoding) (json.RawMessage, error) {
	text, err := encoding.Read(path, maxSchemaFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%w, or give the schema itself, such as '{"type": "integer"}'`, err)
	}
	if err != nil {
		return nil, err
	}
	document, err := yamltext.Document(path, text, yamltext.All(yamltext.Schema))
	if err == nil && string(document) == "null" {
		err = errors.New("it is empty: check that it was saved")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", textfile.Name(path), err)
	}
	return document, nil
}

func (a *cli) completeAgent(cmd *cobra.Command, _ []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if a.settings.Load(cmd.Flags()) == nil {
		names = slices.Sorted(maps.Keys(a.settings.Agents))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
