package openai

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm/internal/draft"
)

// chatCalls puts tool calls together from their pieces. Servers disagree on how a piece points at its
// call, and on whether it adds to the arguments or states them again.
type chatCalls struct {
	draft   *draft.Draft
	all     []*chatCall
	byIndex map[int]*chatCall
	byID    map[string]*chatCall
	latest  *chatCall
}

type chatCall struct {
	*draft.Call
	// first and last are the first and the latest piece of the arguments, and pieces counts them all.
	first, last string
	pieces      int
}

func (c *chatCalls) add(piece callDelta) {
	call, text := c.find(piece), string(piece.Function.Arguments)
	switch {
	case call != nil && call.isRestatedBy(piece):
		text = ""
	case call == nil || call.isFollowedBy(piece):
		call = &chatCall{Call: c.draft.AddCall()}
		c.all = append(c.all, call)
	}
	c.latest = call
	if piece.Index != nil {
		c.byIndex[*piece.Index] = call
	}
	if call.ID == "" && piece.ID != "" {
		call.ID = piece.ID
		c.byID[piece.ID] = call
		c.draft.Charge(len(piece.ID))
	}
	if call.Name == "" {
		call.Name = piece.Function.Name
		c.draft.Charge(len(call.Name))
	}
	if piece.ExtraContent != nil {
		call.Extra = json.RawMessage(piece.ExtraContent)
		c.draft.Charge(len(call.Extra))
	}
	if text != "" {
		call.first = cmp.Or(call.first, text)
		call.last = text
		call.pieces++
		c.draft.AddArguments(call.Call, text)
	}
}

// find returns the call that a piece points at, if any. Gemini sends no index.
func (c *chatCalls) find(piece callDelta) *chatCall {
	switch {
	case piece.Index != nil:
		return c.byIndex[*piece.Index]
	case piece.ID != "":
		return c.byID[piece.ID]
	default:
		return c.latest
	}
}

// contradicts reports whether a piece has another id or another name than the call.
func (c *chatCall) contradicts(piece callDelta) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(piece.ID, c.ID) || differ(piece.Function.Name, c.Name) && draft.IsObject(c.stated())
}

// isRestatedBy reports whether a piece has nothing to add to a call that is whole. Two calls that are
// alike, each in one piece and with no id, are two.
func (c *chatCall) isRestatedBy(piece callDelta) bool {
	text := string(piece.Function.Arguments)
	if !draft.IsObject(text) || !draft.IsObject(c.stated()) || c.contradicts(piece) {
		return false
	}
	if c.ID == "" && c.pieces == 1 && piece.Function.Name != "" {
		return false
	}
	var had, got any
	_ = json.Unmarshal([]byte(c.stated()), &had) // Both are valid.
	_ = json.Unmarshal([]byte(text), &got)
	return text == noArguments || reflect.DeepEqual(had, got)
}

// isFollowedBy reports whether a piece is a new call in the place of this one, as from servers that give
// each call index 0. A name alone is no sign of that, because other servers repeat it in each piece.
func (c *chatCall) isFollowedBy(piece callDelta) bool {
	if c.contradicts(piece) {
		return true
	}
	anonymous := piece.Index == nil && piece.ID == ""
	opens := strings.HasPrefix(string(piece.Function.Arguments), "{") && c.Arguments() != noArguments
	return piece.Function.Name != "" && (opens || anonymous) && draft.IsObject(c.stated())
}

// noArguments is what some servers begin each call with, before they know its arguments.
const noArguments = "{}"

// stated returns the arguments so far, without a [noArguments] that others have followed.
func (c *chatCall) stated() string {
	if c.first == noArguments && c.pieces > 1 {
		return strings.TrimPrefix(c.Arguments(), noArguments)
	}
	return c.Arguments()
}

// repair corrects the arguments whose pieces, once joined, are no object, if the pieces show what was meant.
func (c *chatCalls) repair() {
	for _, call := range c.all {
		switch {
		case draft.IsObject(call.stated()):
			call.SetArguments(call.stated())
		case draft.IsObject(call.last) && len(call.first) > 1 && strings.HasPrefix(call.last, call.first):
			call.SetArguments(call.last) // The last piece has stated all of them.
		}
	}
}

// whole reports whether every call's arguments are an object.
func (c *chatCalls) whole() bool {
	return !slices.ContainsFunc(c.all, func(call *chatCall) bool { return !draft.IsObject(call.Arguments()) })
}
