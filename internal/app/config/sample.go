package config

import (
	_ "embed"
	"regexp"
	"strconv"
)

//go:embed sample.yaml
var sample string

var modelLine = regexp.MustCompile(`(?m)^# model: .*$`)

// Sample returns a short, commented config file to start from. It sets the model, if one is given.
func Sample(model string) string {
	if model == "" {
		return sample
	}
	return modelLine.ReplaceAllLiteralString(sample, "model: "+strconv.Quote(model))
}
