package followup

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// shownBytes is the most of an outcome that a wake or an event shows. runtime.result gives all of it.
const shownBytes = 4 << 10

// message is how a session learns of a follow-up's outcome.
func message(e store.FollowUp) store.InboxMessage {
	var news string
	switch e.Kind {
	case store.FollowUpSpeech:
		news = speechNews(e)
	case store.FollowUpCall:
		news = callNews(e)
	default:
		news = childNews(e)
	}
	message := store.UserMessage{Text: news, Source: store.SourceFollowUp, From: e.ID, Files: e.Outcome.Files, Attachments: e.Outcome.Attachments}
	return store.InboxMessage{Key: "errand/" + e.ID, At: e.Outcome.At, UserMessage: message}
}

func speechNews(e store.FollowUp) string {
	news := fmt.Sprintf("Your message %s (%.80q) %s", e.ID, e.Text, verdictNews(*e.Verdict))
	switch {
	case !e.Verdict.Approved:
		return news + "\nIt was not sent."
	case e.Verdict.Text != "":
		return news + "\nDo not send it again: it has been sent, edited to read:\n" + job.Clip(e.Verdict.Text, shownBytes)
	}
	return news + "\nDo not send it again: it has been sent."
}

func callNews(e store.FollowUp) string {
	news := fmt.Sprintf("Your call %s of tools.%s %s", e.ID, e.Call.Name, verdictNews(*e.Verdict))
	if e.Verdict.Text != "" {
		news += "\nIts arguments were changed to " + job.Clip(e.Verdict.Text, shownBytes)
	}
	switch store.CallStatus(e.Outcome.Status) {
	case store.CallCompleted:
		return news + "\n" + outcomeNews(*e.Outcome) + fetch(e)
	case store.CallError, store.CallUnknown:
		return news + "\n" + outcomeNews(*e.Outcome)
	}
	return news + "\nIt was not made."
}

func verdictNews(v store.Verdict) string {
	news := "was rejected"
	switch {
	case v.Expired:
		return "expired before anybody approved it."
	case v.Cancelled:
		return "was withdrawn, as your turn was cancelled before anybody approved it."
	case v.Approved:
		news = "was approved"
	}
	if v.By != "" {
		news += " by " + v.By
	}
	if v.Reason != "" {
		return news + ": " + job.Clip(v.Reason, shownBytes)
	}
	return news + "."
}

func childNews(e store.FollowUp) string {
	news, outcome := fmt.Sprintf("Your child %s %s has ended: %s.", e.Kind, e.ID, e.Outcome.Status), e.Outcome
	if outcome.Error != "" {
		news += "\nWhy: " + job.Clip(outcome.Error, shownBytes)
	}
	switch {
	case outcome.Output != nil:
		news += "\nIts output: " + job.Clip(string(outcome.Output), shownBytes)
	case len(outcome.Said) > 0:
		news += "\nIt said: " + job.Clip(strings.Join(outcome.Said, "\n"), shownBytes)
	case outcome.Notes != "":
		news += "\nIts last notes: " + job.Clip(outcome.Notes, shownBytes)
	}
	return news + fetch(e)
}

func fetch(e store.FollowUp) string {
	return fmt.Sprintf("\nAs a value: await runtime.result(%q)", e.ID)
}

// Verdict is what a transcript keeps of a hold that has ended. It is nil for any other follow-up.
func Verdict(e store.FollowUp) store.Body {
	if !e.IsHold() || e.Outcome == nil {
		return nil
	}
	reason := e.Verdict.Reason
	if e.Verdict.Expired {
		reason = "the hold expired"
	}
	if e.Call == nil {
		speech := store.Speech{
			Text: cmp.Or(e.Verdict.Text, e.Text), Files: e.Files, Status: store.SpeechRejected, Reason: reason,
			ExecutionID: e.ExecutionID, Hold: e.ID, By: e.Verdict.By,
		}
		if e.Verdict.Approved {
			speech.Status = store.SpeechConfirmed
		}
		return speech
	}
	call := Record("tools."+e.Call.Name, approvedArguments(e), *e.Outcome)
	call.ExecutionID, call.Hold, call.By = e.ExecutionID, e.ID, e.Verdict.By
	if !e.Verdict.Approved {
		call.Status, call.Result = store.CallRejected, job.Clip(reason, shownBytes)
	}
	return call
}

// Record is what a transcript keeps of a cell's call.
func Record(name string, arguments []byte, outcome store.Outcome) store.HostCall {
	return store.HostCall{
		Name:      job.Clip(name, job.SmallPreviewBytes),
		Arguments: job.Clip(string(arguments), shownBytes),
		Status:    store.CallStatus(outcome.Status),
		Result:    job.Clip(cmp.Or(outcome.Error, string(outcome.Output)), shownBytes),
	}
}
