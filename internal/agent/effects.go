package agent

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// entry is what the ledger keeps of a cell's call, beside its reply.
type entry struct {
	// Text and Files are what local.send was given, and Requests what reviewing it took.
	Text     string               `json:"text,omitempty"`
	Files    []store.File         `json:"files,omitempty"`
	Requests []store.RequestUsage `json:"requests,omitempty"`
	// Output is what runtime.finish was given.
	Output json.RawMessage `json:"output,omitempty"`
	// Call is the event of a tool call or a child, and FollowUp what that asks for.
	Call     *store.HostCall `json:"call,omitempty"`
	FollowUp *store.FollowUp `json:"errand,omitempty"`
	// Pictures were in the tool's result.
	Pictures []llm.Attachment `json:"pictures,omitempty"`
	// Aside tells the model of a text that the tool gave beside its value.
	Aside string `json:"aside,omitempty"`
	// NoEffect means that the call only reads, or was refused.
	NoEffect bool `json:"no_effect,omitempty"`
	// Attempt is who marked a tool call as started.
	Attempt string `json:"attempt,omitempty"`
	// Unkept means that the reply is not in the ledger, as the call can be made again.
	Unkept bool `json:"unkept,omitempty"`
}

func entryOf(call store.Call) (e entry) {
	_ = json.Unmarshal(call.Args, &e) // We wrote it.
	return e
}

// effects is what a cell's calls add to the commit of its result.
type effects struct {
	events    []store.Event
	followUps []store.FollowUp
	// notes and pictures are for the model.
	notes    []string
	pictures []llm.Attachment
	output   json.RawMessage
	// made are the calls with effects, as the model is to be told of them.
	made []store.HostCall
}

// effectsOf reads the ledger of a cell that has ended with this status.
func (s *session) effectsOf(now time.Time, id string, calls []store.Call, status store.ResultStatus) (all effects) {
	// A mark comes just ahead of its call's outcome, which replaces it.
	order := func(c store.Call) int { return max(2*c.Seq, -2*c.Seq-1) }
	calls = slices.SortedFunc(slices.Values(calls), func(a, b store.Call) int { return cmp.Compare(order(a), order(b)) })
	var asides []string
	for i, call := range calls {
		switch e := entryOf(call); {
		case call.Seq < 0 && i+1 < len(calls) && calls[i+1].Seq == -call.Seq:
		case call.Method == kernel.MethodSend:
			s.addSpeech(&all, now, id, call, status)
		case call.Method == kernel.MethodFinish:
			all.output = e.Output
		case e.Call != nil:
			s.addCall(&all, store.Event{ID: job.DerivedID("use", id, max(call.Seq, -call.Seq)), At: now, Body: *e.Call}, e.FollowUp)
			all.pictures = append(all.pictures, e.Pictures...)
			if e.Aside != "" {
				asides = append(asides, e.Aside)
			}
			if !e.NoEffect && e.Call.Status != store.CallHeld {
				all.made = append(all.made, *e.Call)
			}
		}
	}
	all.notes = append(all.notes, fewAsides(asides)...)
	if len(all.made) > 0 {
		all.notes = append(all.notes, callsNote(all.made, cutShort(status)))
	}
	return all
}

// cutShort reports whether a cell has ended anywhere but where its code says.
func cutShort(status store.ResultStatus) bool {
	return status != store.ResultCompleted && status != store.ResultYielded
}

func (s *session) addSpeech(all *effects, now time.Time, id string, call store.Call, status store.ResultStatus) {
	e := entryOf(call)
	var got receipt
	if json.Unmarshal(call.Reply, &got) != nil {
		return
	}
	if status == store.ResultUnknown && got.Status == store.SpeechConfirmed {
		got.Status, got.Reason = store.SpeechHeld, "the outcome of its cell is unknown"
	}
	for i, request := range e.Requests {
		all.events = append(all.events, store.Event{ID: job.DerivedID("req", got.ID, i), At: now, Body: request})
	}
	speech := store.Speech{Text: e.Text, Files: e.Files, Status: got.Status, Reason: got.Reason, ExecutionID: id}
	all.events = append(all.events, store.Event{ID: got.ID, At: now, Body: speech})
	if cutShort(status) { // Or the model has no cause to say it again.
		all.made = append(all.made, store.HostCall{Name: call.Method, Arguments: string(encode(e.Text)), Status: store.CallStatus(got.Status)})
	}

	switch got.Status {
	case store.SpeechConfirmed:
		event := store.Delivery{Event: delivery.EventSpeech, About: got.ID, Text: e.Text, Files: e.Files}
		all.followUps = append(all.followUps, s.FollowUps.Deliveries(s.row, got.ID, event)...)
	case store.SpeechHeld:
		hold := s.FollowUps.New(store.FollowUpSpeech, got.ID, s.run.Session, id)
		hold.Text, hold.Files, hold.Reason = e.Text, e.Files, got.Reason
		all.followUps = append(all.followUps, s.FollowUps.Held(s.row, hold, s.profile.Review.Expire)...)
	}
}

func (s *session) addCall(all *effects, event store.Event, asked *store.FollowUp) {
	all.events = append(all.events, event)
	if call, _ := event.Body.(store.HostCall); call.Status == store.CallHeld {
		all.notes = append(all.notes, call.Name+" has not run: it waits for a person's approval as "+call.FollowUp+", and their verdict will wake you.")
	}
	if asked == nil {
		return
	}
	if asked.CreatedAt = event.At.UTC(); asked.IsHold() {
		all.followUps = append(all.followUps, s.FollowUps.Held(s.row, *asked, s.profile.Review.Expire)...)
	} else {
		all.followUps = append(all.followUps, *asked)
	}
}
