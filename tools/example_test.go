package tools_test

import (
	"context"
	"fmt"

	"github.com/dormouse/dormouse/tools"
)

// Give the tool to worker.WithTool, and a model can write: Action: stock("acorn")
func ExampleFunc() {
	type query struct {
		Item string `json:"item" jsonschema:"what to count"`
	}
	stock := tools.Func("stock", "says how many of an item are left", func(_ context.Context, q query) (map[string]int, error) {
		return map[string]int{q.Item: 12}, nil
	})
	stock.Repeatable = true // It only reads.

	fmt.Println(string(stock.Parameters))
	fmt.Println(stock.Call(context.Background(), []byte(`{"item": "acorn"}`)))
	// Output:
	// {"type":"object","properties":{"item":{"type":"string","description":"what to count"}},"required":["item"],"additionalProperties":false}
	// {"acorn":12} <nil>
}
