package followup

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// shownBytes is the most of an outcome that a wake or an event shows. runtime.result gives all of it.
const shownBytes = 4 << 10

// outcomeMessage is how a session learns of a follow-up's outcome.
func outcomeMessage(f store.FollowUp) store.InboxMessage {
	var text string
	switch f.Kind {
	case store.FollowUpSpeech:
		text = describeSpeech(f)
	case store.FollowUpCall:
		text = describeCall(f)
	default:
		text = describeChild(f)
	}
	message := store.UserMessage{Text: text, Source: store.SourceFollowUp, From: f.ID, Context: f.Context, Files: f.Outcome.Files, Attachments: f.Outcome.Attachments}
	return store.InboxMessage{Key: "errand/" + f.ID, At: f.Outcome.At, UserMessage: message}
}

func describeSpeech(f store.FollowUp) string {
	text := fmt.Sprintf("Your message %s (%.80q) %s", f.ID, f.Text, describeVerdict(*f.Verdict))
	switch {
	case !f.Verdict.Approved:
		return text + "\nIt was not sent."
	case f.Verdict.Text != "":
		return text + "\nDo not send it again: it has been sent, edited to read:\n" + job.Clip(f.Verdict.Text, shownBytes)
	}
	return text + "\nDo not send it again: it has been sent."
}

func describeCall(f store.FollowUp) string {
	text := fmt.Sprintf("Your call %s of %s %s", f.ID, f.Call.Written(), describeVerdict(*f.Verdict))
	if f.Verdict.Text != "" {
		text += "\nIts arguments were changed to " + job.Clip(f.Verdict.Text, shownBytes)
	}
	switch store.CallStatus(f.Outcome.Status) {
	case store.CallCompleted:
		return text + "\n" + describeCallEnd(*f.Outcome) + resultHint(f)
	case store.CallError, store.CallUnknown:
		return text + "\n" + describeCallEnd(*f.Outcome)
	}
	return text + "\nIt was not made."
}

// describeCallEnd says how a call that was meant to be made has ended.
func describeCallEnd(outcome store.Outcome) string {
	switch store.CallStatus(outcome.Status) {
	case store.CallError:
		return "Error: " + outcome.Error
	case store.CallUnknown:
		return toolbox.Unknown(outcome.Error)
	}
	text := "It has been made, and returned: " + job.Clip(string(outcome.Output), shownBytes)
	if outcome.Notes != "" {
		text += "\nWith that came the text: " + job.Clip(outcome.Notes, shownBytes)
	}
	return text
}

func describeVerdict(v store.Verdict) string {
	text := "was rejected"
	switch {
	case v.Expired:
		return "expired before anybody approved it."
	case v.Cancelled:
		return "was withdrawn, as your turn was cancelled before anybody approved it."
	case v.Approved:
		text = "was approved"
	}
	if v.By != "" {
		text += " by " + v.By
	}
	if v.Reason != "" {
		return text + ": " + job.Clip(v.Reason, shownBytes)
	}
	return text + "."
}

func describeChild(f store.FollowUp) string {
	outcome := f.Outcome
	text := fmt.Sprintf("Your child %s %s has ended: %s.", f.Kind, f.ID, outcome.Status)
	if outcome.Error != "" {
		text += "\nWhy: " + job.Clip(outcome.Error, shownBytes)
	}
	switch {
	case outcome.Output != nil:
		text += "\nIts output: " + job.Clip(string(outcome.Output), shownBytes)
	case len(outcome.Said) > 0:
		text += "\nIt said: " + job.Clip(strings.Join(outcome.Said, "\n"), shownBytes)
	case outcome.Notes != "":
		text += "\nIts last notes: " + job.Clip(outcome.Notes, shownBytes)
	}
	return text + resultHint(f)
}

func resultHint(f store.FollowUp) string {
	return fmt.Sprintf("\nAs a value: await runtime.result(%q)", f.ID)
}

// VerdictEvent is what a transcript keeps of a hold that has ended. It is nil for any other follow-up.
func VerdictEvent(f store.FollowUp) store.Body {
	if !f.IsHold() || f.Outcome == nil {
		return nil
	}
	reason := f.Verdict.Reason
	if f.Verdict.Expired {
		reason = "the hold expired"
	}
	if f.Call == nil {
		speech := store.Speech{
			Text: cmp.Or(f.Verdict.Text, f.Text), Files: f.Files, Status: store.SpeechRejected, Reason: reason,
			ExecutionID: f.ExecutionID, Hold: f.ID, By: f.Verdict.By,
		}
		if f.Verdict.Approved {
			speech.Status = store.SpeechConfirmed
		}
		return speech
	}
	call := CallEvent(f.Call.Written(), approvedArguments(f), *f.Outcome)
	call.ExecutionID, call.Hold, call.By = f.ExecutionID, f.ID, f.Verdict.By
	if !f.Verdict.Approved {
		call.Status, call.Result = store.CallRejected, job.Clip(reason, shownBytes)
	}
	return call
}

// CallEvent is what a transcript keeps of a cell's call.
func CallEvent(name string, arguments []byte, outcome store.Outcome) store.HostCall {
	return store.HostCall{
		Name:      job.Clip(name, job.SmallPreviewBytes),
		Arguments: job.Clip(string(arguments), shownBytes),
		Status:    store.CallStatus(outcome.Status),
		Result:    job.Clip(cmp.Or(outcome.Error, string(outcome.Output)), shownBytes),
	}
}
