package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
)

// hostKeys are those of a profile that decide what its cells reach on the worker's machine.
var hostKeys = []string{"python", "network", "install", "allow_read", "allow_write", "skills"}

// A Definition is an agent as a program has defined it.
type Definition struct {
	Agent
	Functions []program.Function
	// HostKeys are the keys that it has, of those that decide what its cells reach on the worker's machine.
	HostKeys []string
}

// ReadDefinition reads a profile's keys as the config file's are read, and the program's functions.
func ReadDefinition(stored store.Agent) (d Definition, _ error) {
	var keys map[string]json.RawMessage
	if json.Unmarshal([]byte(stored.Definition), &keys) != nil || keys == nil {
		return d, errors.New(`an agent's definition is one JSON object: send one such as {"system": "…"}`)
	}
	if given := keys["functions"]; given != nil {
		strict := json.NewDecoder(bytes.NewReader(given))
		strict.DisallowUnknownFields() // A misspelt "approval" must not let calls through.
		if err := strict.Decode(&d.Functions); err != nil {
			return d, fmt.Errorf("functions: %w: give a list of objects with name, description, parameters, repeatable, approval and needs", err)
		}
	}
	delete(keys, "functions")
	profile, _ := json.Marshal(keys) // It came from JSON.
	tree, err := yamltext.Tree(".json", profile)
	if err != nil {
		return d, err
	}

	var entry agentEntry
	at := &place{file: "the agent's definition"}
	if err := new(decoder).decode(tree, at, &entry); err != nil {
		return d, err
	}
	if entry.SystemFile != "" {
		return d, at.child("system_file").errorf("it is only for the config file: send the text as system")
	}
	d.HostKeys = slices.DeleteFunc(slices.Clone(hostKeys), func(key string) bool { return at.children[key] == nil })
	d.Agent, err = new(Settings).loadAgent(entry, stored.Name, at)
	return d, err
}
