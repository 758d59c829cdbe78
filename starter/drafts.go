package starter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/partial"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// WithDrafts returns a client whose followers also get speech as the model writes it, in [Update.Draft]. They get none
// of a child's, nor of speech that a rule, a reviewer or a person could stop: the worker decides that for each reply.
func (c *Client) WithDrafts() *Client {
	drafting := *c
	drafting.drafts = true
	return &drafting
}

// WithDrafts is [Client.WithDrafts] for one turn.
func (t *Turn) WithDrafts() *Turn {
	drafting := *t
	drafting.client = t.client.WithDrafts()
	return &drafting
}

// Draft is news of a message that the model is writing, and that no cell has sent yet. Each draft ends as sent or as
// withdrawn. Speech that is no literal in its cell, or that was written between two looks at the store, has no draft.
type Draft struct {
	ID     string      `json:"id"`
	Status DraftStatus `json:"-"`
	// Text is more of a draft that is being written.
	Text string `json:"text,omitempty"`
	// Speech is the id of the event that takes a sent draft's place. That event comes next, and has just the same text.
	Speech string `json:"speech_id,omitempty"`
}

// DraftStatus says what has become of a [Draft].
type DraftStatus string

// The statuses of a draft.
const (
	DraftWriting   DraftStatus = "writing"
	DraftSent      DraftStatus = "sent"
	DraftWithdrawn DraftStatus = "withdrawn" // it was not said, so stop showing it
)

// A drafter makes drafts of one reply, and sees each to its end. Its zero value makes none.
type drafter struct {
	see func(Update)
	// request is the reply's request, and response its event, once that has come.
	request, response string
	// chunks counts those that have been read.
	chunks int
	// cells has the reply's calls that have no result yet, by their position.
	cells map[int]*draftedCell
}

// A draftedCell is one call of a reply, as far as it has come.
type draftedCell struct {
	arguments strings.Builder
	code      partial.Code
	speech    partial.Speech
	// open has a draft for each literal. One leaves only when it is sent, and by then the code is whole.
	open []*openDraft
}

type openDraft struct {
	*partial.Literal
	id string
	// shown counts the bytes that the follower has been given. With none, it does not know of the draft.
	shown int
}

// begin withdraws what is left of the last reply, and turns to the reply to this request.
func (d *drafter) begin(request store.Draft, see func(Update)) {
	d.withdrawAll()
	*d = drafter{see: see, request: request.ID}
	if request.Unreviewed {
		d.cells = map[int]*draftedCell{}
	}
}

// readChunk takes the reply's nth chunk, counted from 0, unless it has had that one.
func (d *drafter) readChunk(n int, chunk store.Chunk) {
	if d.cells == nil || d.response != "" || n < d.chunks {
		return
	}
	d.chunks = n + 1
	if chunk.Kind == store.ChunkArguments {
		d.extend(chunk.Call, chunk.Text)
	}
}

// readEvent gives the news that must reach the follower ahead of an event.
func (d *drafter) readEvent(event store.Event) {
	if d.cells == nil {
		return
	}
	switch body := event.Body.(type) {
	case store.ModelResponse:
		d.complete(event.ID, body)
	case store.RequestUsage:
		if event.ID == d.request && body.ResponseEventID == "" {
			d.withdrawAll()
		}
	case store.Speech:
		if cell := d.cells[d.position(body.ExecutionID)]; cell != nil && body.Status == store.SpeechConfirmed && body.Hold == "" {
			d.confirm(cell, event.ID, body.Text)
		}
	case store.ToolResult:
		d.withdraw(d.position(body.ExecutionID))
	}
}

// position returns where a cell stands in the reply, or -1.
func (d *drafter) position(execution string) int {
	for call := range d.cells {
		if execution == store.ExecutionID(d.response, call) {
			return call
		}
	}
	return -1
}

// extend passes on the speech in more of a call's arguments.
func (d *drafter) extend(call int, arguments string) {
	if d.cells[call] == nil {
		d.cells[call] = new(draftedCell)
	}
	cell := d.cells[call]
	cell.arguments.WriteString(arguments)
	cell.speech.Add(cell.code.Add(arguments))
	growing := max(0, len(cell.open)-1)
	for _, literal := range cell.speech.Literals[len(cell.open):] {
		cell.open = append(cell.open, &openDraft{Literal: literal, id: fmt.Sprintf("%s.%d.%d", d.request, call, len(cell.open))})
	}
	for _, draft := range cell.open[growing:] {
		d.write(draft, draft.Text())
	}
}

// write passes on the end of a text whose start the follower has.
func (d *drafter) write(draft *openDraft, text string) {
	if len(text) > draft.shown {
		d.see(Update{Draft: &Draft{ID: draft.id, Status: DraftWriting, Text: text[draft.shown:]}})
		draft.shown = len(text)
	}
}

// complete reads what the chunks lacked of the reply. A reply that was cut or refused runs nothing.
func (d *drafter) complete(id string, response store.ModelResponse) {
	if d.response != "" || llm.EndingOf(response.FinishReason) != llm.Complete {
		d.withdrawAll()
		return
	}
	d.response = id
	for call, whole := range response.ToolCalls {
		var streamed string
		if cell := d.cells[call]; cell != nil {
			streamed = cell.arguments.String()
		}
		if rest, ok := strings.CutPrefix(whole.Arguments, streamed); ok {
			d.extend(call, rest)
		}
	}
}

// confirm ends the draft that a cell has sent, if one fits. One that was only the start of its text first gets the rest.
func (d *drafter) confirm(cell *draftedCell, speech, text string) {
	i := slices.IndexFunc(cell.open, func(draft *openDraft) bool { return draft.shown > 0 && draft.Text() == text })
	if i < 0 {
		i = slices.IndexFunc(cell.open, func(draft *openDraft) bool {
			return draft.shown > 0 && !draft.Whole && strings.HasPrefix(text, draft.Text())
		})
	}
	if i < 0 {
		return
	}
	d.write(cell.open[i], text)
	d.see(Update{Draft: &Draft{ID: cell.open[i].id, Status: DraftSent, Speech: speech}})
	cell.open = slices.Delete(cell.open, i, i+1)
}

// withdraw ends the drafts that are left of a call.
func (d *drafter) withdraw(call int) {
	cell := d.cells[call]
	if cell == nil {
		return
	}
	for _, draft := range cell.open {
		if draft.shown > 0 {
			d.see(Update{Draft: &Draft{ID: draft.id, Status: DraftWithdrawn}})
		}
	}
	delete(d.cells, call)
}

// withdrawAll ends every draft, and makes no more of this reply.
func (d *drafter) withdrawAll() {
	for _, call := range slices.Sorted(maps.Keys(d.cells)) {
		d.withdraw(call)
	}
	d.cells = nil
}
