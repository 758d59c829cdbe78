package main

import "cmp"

// A dialect puts a move as one kind of agent expects it.
type dialect func(move) message

// A message is some text, or a call of a tool.
type message struct {
	text, tool string
	arguments  object
}

// toolCalls is for an agent with the tools python and wait.
func toolCalls(m move) message {
	switch {
	case m.code != "":
		return message{tool: "python", arguments: object{"code": m.code}}
	case m.wait:
		return message{tool: "wait", arguments: object{}}
	default:
		return message{text: cmp.Or(m.text, "done")}
	}
}

// cells is for dormouse, whose agents wait in Python.
func cells(m move) message {
	if m.wait {
		m.code = "await runtime.wait(86400)"
	}
	return toolCalls(m)
}

// codeTags is for smolagents, which reads code out of the text.
func codeTags(m move) message {
	return message{text: "<code>\n" + cmp.Or(m.code, `final_answer("done")`) + "\n</code>"}
}

func (m message) wire(id string) (_ object, finishReason string) {
	if m.tool == "" {
		return object{"role": "assistant", "content": m.text}, "stop"
	}
	call := object{"index": 0, "id": id, "type": "function", "function": object{"name": m.tool, "arguments": encode(m.arguments)}}
	return object{"role": "assistant", "tool_calls": []object{call}}, "tool_calls"
}
