package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// ledgerEntry is what the ledger keeps of a cell's call, beside the reply that the cell got.
type ledgerEntry struct {
	// Text and Files are what local.send was given, and Requests are the model requests that reviewed it.
	Text     string               `json:"text,omitempty"`
	Files    []store.File         `json:"files,omitempty"`
	Requests []store.RequestUsage `json:"requests,omitempty"`
	// Output is what runtime.finish was given.
	Output json.RawMessage `json:"output,omitempty"`
	// Call is the event of a tool call or a child, and FollowUp is the hold or the child that it asks for.
	Call     *store.HostCall `json:"call,omitempty"`
	FollowUp *store.FollowUp `json:"errand,omitempty"`
	// Packages are the session's, after a call of runtime.install.
	Packages *store.Packages `json:"packages,omitempty"`
	// HTTPStatus is what an HTTP service answered.
	HTTPStatus int `json:"http_status,omitempty"`
	// Pictures were in the tool's result.
	Pictures []llm.Attachment `json:"pictures,omitempty"`
	// TextNote tells the model of a text that the tool gave beside its value.
	TextNote string `json:"aside,omitempty"`
	// Skill is the instructions of a skill that the cell read.
	Skill string `json:"skill,omitempty"`
	// NoEffect means that the call only reads, or was refused.
	NoEffect bool `json:"no_effect,omitempty"`
	// Attempt is the attempt that marked a tool call as started.
	Attempt string `json:"attempt,omitempty"`
	// Repeatable means that the reply is not in the ledger, as a retry can make the call again.
	Repeatable bool `json:"unkept,omitempty"`
}

func entryOf(call store.Call) (entry ledgerEntry) {
	_ = json.Unmarshal(call.Args, &entry) // We wrote it.
	return entry
}

// effects is what a cell's calls add to the commit of its result. It is made from the ledger alone, so it is
// complete however the cell ended.
type effects struct {
	events    []store.Event
	followUps []store.FollowUp
	// notes and pictures are for the model.
	notes    []string
	pictures []llm.Attachment
	output   json.RawMessage
	// made are the calls with effects, which the model is told of.
	made []ledgerEntry
}

// effectsOf reads the ledger of a cell that has ended with this status.
func (s *session) effectsOf(now time.Time, id string, calls []store.Call, status store.ResultStatus) (all effects) {
	var textNotes []string
	for _, call := range latestRecords(calls) {
		entry := entryOf(call)
		switch {
		case call.Method == kernel.MethodSend:
			s.addSpeech(&all, now, id, call, status)
		case call.Method == kernel.MethodFinish:
			all.output = entry.Output
		case entry.Call != nil:
			s.addCall(&all, store.Event{ID: job.DerivedID("use", id, call.Seq), At: now, Body: *entry.Call}, entry)
			if entry.TextNote != "" {
				textNotes = append(textNotes, entry.TextNote)
			}
		}
	}
	all.notes = append(all.notes, limitTextNotes(textNotes)...)
	if len(all.made) > 0 {
		all.notes = append(all.notes, callsNote(all.made, cutShort(status)))
	}
	return all
}

// latestRecords returns one record for each of a cell's calls, in order. The mark that a tool call has started is
// stored under the negative of its number, and stands for the call only if no outcome followed.
func latestRecords(records []store.Call) []store.Call {
	bySeq := map[int]store.Call{}
	for _, record := range records {
		isMark := record.Seq < 0
		record.Seq = max(record.Seq, -record.Seq)
		if _, known := bySeq[record.Seq]; !known || !isMark {
			bySeq[record.Seq] = record
		}
	}
	return slices.SortedFunc(maps.Values(bySeq), func(a, b store.Call) int { return cmp.Compare(a.Seq, b.Seq) })
}

// cutShort reports whether a cell ended before its code said so, as by an error or an interrupt.
func cutShort(status store.ResultStatus) bool {
	return status != store.ResultCompleted && status != store.ResultYielded
}

func (s *session) addSpeech(all *effects, now time.Time, id string, call store.Call, status store.ResultStatus) {
	entry := entryOf(call)
	var said receipt
	if json.Unmarshal(call.Reply, &said) != nil {
		return
	}
	if status == store.ResultUnknown && said.Status == store.SpeechConfirmed {
		said.Status, said.Reason = store.SpeechHeld, "the outcome of its cell is unknown"
	}
	for i, request := range entry.Requests {
		all.events = append(all.events, store.Event{ID: job.DerivedID("req", said.ID, i), At: now, Body: request})
	}
	speech := store.Speech{Text: entry.Text, Files: entry.Files, Status: said.Status, Reason: said.Reason, ExecutionID: id}
	all.events = append(all.events, store.Event{ID: said.ID, At: now, Body: speech})
	if cutShort(status) { // The model may run such a cell again, so it must know what was said already.
		entry.Call = &store.HostCall{Name: call.Method, Arguments: string(encode(entry.Text)), Status: store.CallStatus(said.Status)}
		all.made = append(all.made, entry)
	}

	switch said.Status {
	case store.SpeechConfirmed:
		event := store.Delivery{Event: delivery.EventSpeech, About: said.ID, Context: s.actsFor(), Text: entry.Text, Files: entry.Files}
		all.followUps = append(all.followUps, s.latest().FollowUps.Deliveries(s.row, said.ID, event)...)
	case store.SpeechHeld:
		hold := s.FollowUps.New(store.FollowUpSpeech, said.ID, s.run.Session, id)
		hold.Context = s.actsFor()
		hold.Text, hold.Files, hold.Reason = entry.Text, entry.Files, said.Reason
		all.followUps = append(all.followUps, s.latest().FollowUps.HoldAndDeliveries(s.row, hold, s.profile.Review.Expire)...)
	}
}

// addCall adds a tool call, or the start of a child.
func (s *session) addCall(all *effects, event store.Event, entry ledgerEntry) {
	all.events = append(all.events, event)
	all.pictures = append(all.pictures, entry.Pictures...)
	if entry.Packages != nil {
		all.events = append(all.events, store.Event{ID: job.DerivedID("pkg", event.ID), At: event.At, Body: *entry.Packages})
		all.notes = append(all.notes, changeNotes(*entry.Packages)...)
	}
	if entry.Skill != "" {
		all.notes = append(all.notes, entry.Skill)
	}
	if call := entry.Call; call.Status == store.CallHeld {
		all.notes = append(all.notes, call.Name+" has not run: it waits for a person's approval as "+call.FollowUp+", and their verdict will wake you.")
	} else if !entry.NoEffect {
		all.made = append(all.made, entry)
	}
	if entry.FollowUp == nil {
		return
	}
	asked := *entry.FollowUp
	asked.CreatedAt = event.At.UTC()
	if asked.IsHold() {
		all.followUps = append(all.followUps, s.latest().FollowUps.HoldAndDeliveries(s.row, asked, s.profile.Review.Expire)...)
	} else {
		all.followUps = append(all.followUps, asked)
	}
}

// How much an observation says of a cell's calls.
const (
	// maxListedCalls is how many of the latest get a line each. Earlier ones that were seen to end are counted.
	maxListedCalls = 100
	// maxShownValues is how many of the latest show their value, if the cell may not have got to use it.
	maxShownValues = 5
	maxShownBytes  = 300
	maxTextNotes   = 10
)

// callsNote tells the model of each call with effects that a cell made, or may have made.
func callsNote(made []ledgerEntry, cutShort bool) string {
	var lines []string
	counted := map[string]int{}
	for i, entry := range made {
		call := entry.Call
		later := len(made) - 1 - i
		if later >= maxListedCalls && call.Status != store.CallUnknown {
			counted[call.Name+": "+string(call.Status)]++
			continue
		}
		line := call.Name
		if call.FollowUp == "" { // A child is known by its handle.
			line += " " + oneLine(call.Arguments, maxShownBytes)
		}
		line += ": " + entry.describeEnd()
		if call.Status == store.CallCompleted && cutShort && later < maxShownValues {
			line += ", and returned " + oneLine(call.Result, job.SmallPreviewBytes)
		}
		lines = append(lines, line)
	}
	var earlier []string
	for _, key := range slices.Sorted(maps.Keys(counted)) {
		earlier = append(earlier, fmt.Sprintf("%d earlier calls of %s", counted[key], key))
	}
	return "The cell made these calls with effects. What they did stays done:\n- " + strings.Join(append(earlier, lines...), "\n- ")
}

func (e ledgerEntry) describeEnd() string {
	switch call := e.Call; {
	case call.Status == store.CallError:
		return "failed: " + oneLine(call.Result, maxShownBytes)
	case call.Status == store.CallUnknown:
		return "outcome UNKNOWN: " + oneLine(call.Result, maxShownBytes) + ". It may or may not have taken effect, so do not repeat it."
	case call.Status == store.CallStarted:
		return "started as " + call.FollowUp
	case e.HTTPStatus != 0: // A service's call completes whatever it answers, so "completed" alone could hide a 500.
		return fmt.Sprintf("%s with status %d", call.Status, e.HTTPStatus)
	default:
		return string(call.Status)
	}
}

// limitTextNotes keeps a loop over one tool from flooding the observation with its texts.
func limitTextNotes(notes []string) []string {
	notes = slices.Compact(notes)
	if len(notes) <= maxTextNotes {
		return notes
	}
	more := fmt.Sprintf("%d more calls gave a text beside their value. To read those, make at most %d such calls in a cell.", len(notes)-maxTextNotes, maxTextNotes)
	return append(notes[:maxTextNotes], more)
}
