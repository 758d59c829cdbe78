package config

import (
	"math"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

func (s *Settings) readModels(models node) error {
	s.Models = map[string]llm.Facts{}
	return models.each(func(key string, n node) error {
		name, err := node{file: n.file, key: n.key, value: key}.model()
		if err != nil {
			return err
		}
		var facts llm.Facts
		pictures := true
		err = n.fields(map[string]reader{
			"context_window": into(&facts.ContextWindow, node.count),
			"price":          into(&facts.Price, node.price),
			"pictures":       into(&pictures, node.boolean),
		})
		facts.TextOnly = !pictures
		s.Models[name] = facts
		return err
	})
}

func (n node) price() (*llm.Price, error) {
	var input, output, cached, written *float64
	err := n.fields(map[string]reader{
		"input":        into(&input, node.dollars),
		"output":       into(&output, node.dollars),
		"cached_input": into(&cached, node.dollars),
		"cache_write":  into(&written, node.dollars),
	})
	if err != nil {
		return nil, err
	}
	if input == nil || output == nil {
		return nil, n.errorf("half a price would count the rest as free: give input and output, in dollars for a million tokens")
	}
	return &llm.Price{Input: *input, Output: *output, CachedInput: cached, CacheWrite: written}, nil
}

// dollars returns a pointer, as a price of zero is not an absent one.
func (n node) dollars() (*float64, error) {
	text, err := n.text()
	if err != nil {
		return nil, err
	}
	amount, err := strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
	if err != nil || amount < 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return nil, n.errorf("%q is not a number of dollars: use one such as 2.50", text)
	}
	return &amount, nil
}
