package attachment

import (
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// How much a request shows. To drop a picture changes the conversation from there on, and so empties the
// provider's cache. They therefore go several at a time: past usual, the oldest go until half are left.
var (
	most  = room{MaxPerMessage, maxPDFBytes, maxPages}
	usual = room{10, most.bytes, most.pages}
	half  = room{usual.files / 2, usual.bytes / 2, usual.pages / 2}
)

const droppedNow = " is no longer shown, to save room."

// room is a limit on the attachments of one request.
type room struct {
	files int
	bytes int64
	pages int
}

func (r room) fits(attachments []llm.Attachment) bool {
	for _, a := range attachments {
		r.bytes -= a.Size
		r.pages -= a.Pages
	}
	return len(attachments) <= r.files && r.bytes >= 0 && r.pages >= 0
}

// Recent returns a conversation in which a line of text stands for each older attachment. One that the
// model has yet to answer stays, unless a request could not hold it. What is dropped from a conversation is
// also dropped from any that goes on from it.
func Recent(conversation []llm.Message) []llm.Message {
	var all []llm.Attachment
	dropped, answered := 0, 0
	for _, m := range conversation {
		if m.Role == llm.RoleAssistant {
			answered = len(all)
		}
		all = append(all, m.Attachments...)
		if len(m.Attachments) == 0 || usual.fits(all[dropped:]) {
			continue
		}
		for dropped < answered && !half.fits(all[dropped:]) {
			dropped++
		}
		for !most.fits(all[dropped:]) {
			dropped++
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
