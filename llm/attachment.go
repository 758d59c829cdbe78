package llm

import (
	"fmt"
	"slices"
	"strings"
)

// PDF is the media type of the one kind of [Attachment] that is not a picture.
const PDF = "application/pdf"

// An Attachment is a picture or a PDF that a model is shown.
type Attachment struct {
	// Name is the file's name, as the model knows it.
	Name string `json:"name"`
	// MediaType is image/png, image/jpeg or [PDF].
	MediaType string `json:"media_type"`
	// SHA256 is the digest of Data, in hexadecimal, and Size is its length.
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
	// Width and Height are a picture's, in pixels, and Pages is a PDF's.
	Width  int `json:"width,omitempty"`
	Height int `json:"height,omitempty"`
	Pages  int `json:"pages,omitempty"`
	// Data is set in a [Request]. Records leave it out.
	Data []byte `json:"-"`
}

// Label is the text that stands for the attachment in a conversation.
func (a Attachment) Label() string {
	if a.MediaType == PDF {
		return fmt.Sprintf("[PDF: %s]", a.Name)
	}
	return fmt.Sprintf("[picture: %s]", a.Name)
}

// Withhold returns the request with a line of text in place of each attachment that takes refuses,
// and the names of those. A provider calls it for what its model cannot read.
func (r Request) Withhold(takes func(Attachment) bool) (_ Request, unseen []string) {
	if !slices.ContainsFunc(r.Messages, func(m Message) bool { return len(m.Attachments) > 0 }) {
		return r, nil
	}
	r.Messages = slices.Clone(r.Messages)
	for i, m := range r.Messages {
		r.Messages[i].Attachments = nil
		for _, a := range m.Attachments {
			if takes(a) {
				r.Messages[i].Attachments = append(r.Messages[i].Attachments, a)
				continue
			}
			line := a.Label() + " You cannot see this file: it could not be shown to you. Do not guess at what it holds."
			r.Messages[i].Content = strings.TrimPrefix(r.Messages[i].Content+"\n"+line, "\n")
			unseen = append(unseen, a.Name)
		}
	}
	return r, unseen
}

// TextOnly is [Request.Withhold] for a model that reads nothing but text.
func (r Request) TextOnly() (_ Request, unseen []string) {
	return r.Withhold(func(Attachment) bool { return false })
}
