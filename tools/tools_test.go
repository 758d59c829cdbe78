package tools_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/tools"
)

func returning(value any) tools.Tool {
	return tools.Func("f", "", func(context.Context, struct{}) (any, error) { return value, nil })
}

// wrapped is a tool whose Call a user has put something around.
func wrapped(tool tools.Tool, suffix string) tools.Tool {
	call := tool.Call
	tool.Call = func(ctx context.Context, arguments json.RawMessage) (string, error) {
		text, err := call(ctx, arguments)
		return text + suffix, err
	}
	return tool
}

func TestValueIsWhatTheFunctionReturned(t *testing.T) {
	for want, tool := range map[string]tools.Tool{
		`{"ID":7}`: returning(struct{ ID int }{7}),
		`7`:        returning(7),
		`"7"`:      returning("7"),
		`"[1]"`:    returning("[1]"),
		`null`:     returning(nil),
		`[2]`:      wrapped(returning([]int{2}), ""),
		`"[2]!"`:   wrapped(returning([]int{2}), "!"),
		`"{}"`:     {Call: func(context.Context, json.RawMessage) (string, error) { return "{}", nil }},
	} {
		value, err := tool.Value(t.Context(), []byte("{}"))
		require.NoError(t, err)
		assert.Equal(t, want, string(value))
	}
	_, err := returning(make(chan int)).Value(t.Context(), []byte("{}"))
	assert.ErrorContains(t, err, "it ran, but")
}
