package attachment

import (
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// How much a request shows. To drop a picture changes the conversation from there on, and so empties the
// provider's cache. They therefore go several at a time: past usual, the oldest go until half are left.
const (
	usual      = 10
	most       = MaxPerMessage
	mostBytes  = maxPDFBytes
	droppedNow = " is no longer shown, to save room."
)

// Recent returns a conversation in which a line of text stands for each older attachment. One that the
// model has yet to answer stays, unless a request could not hold it. What is dropped from a conversation is
// also dropped from any that goes on from it.
func Recent(conversation []llm.Message) []llm.Message {
	var sizes []int64
	var bytes int64
	dropped, answered := 0, 0
	drop := func(while func() bool) {
		for ; while(); dropped++ {
			bytes -= sizes[dropped]
		}
	}
	for _, m := range conversation {
		if m.Role == llm.RoleAssistant {
			answered = len(sizes)
		}
		for _, a := range m.Attachments {
			sizes, bytes = append(sizes, a.Size), bytes+a.Size
		}
		if len(m.Attachments) > 0 && (len(sizes)-dropped > usual || bytes > mostBytes) {
			drop(func() bool { return dropped < answered && (len(sizes)-dropped > usual/2 || bytes > mostBytes/2) })
			drop(func() bool { return len(sizes)-dropped > most || bytes > mostBytes })
		}
	}
	if dropped == 0 {
		return conversation
	}

	conversation = slices.Clone(conversation)
	for i := 0; dropped > 0; i++ {
		m := &conversation[i]
		for ; dropped > 0 && len(m.Attachments) > 0; dropped-- {
			m.Content += "\n" + m.Attachments[0].Label() + droppedNow
			m.Attachments = m.Attachments[1:]
		}
	}
	return conversation
}
