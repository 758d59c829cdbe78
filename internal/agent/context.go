package agent

import (
	"cmp"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// This file decides whom a session's tools act for. A context travels with its message, and takes effect in the commit
// in which the model reads that message. So it never changes under a cell, nor between a reply and its cells.

// actsFor returns the context of the session's calls, holds and children: that of the message being answered.
func (s *session) actsFor() api.Context { return s.messageContext }

// otherContextNote comes ahead of a message that cuts into work which was asked under another context.
const otherContextNote = "Note: the next message comes with another context, so tools may now act for someone else. " +
	"Do not go on with what was asked before it, unless that message is about it."

// A reading is the unread messages that one step shows the model. All of them have one context.
type reading struct {
	// through is the Seq of the last of them, or 0.
	through int64
	context api.Context
	// kept replaces the session's context, if it is set.
	kept api.Context
	// more means that a message with another context is left for a later step.
	more bool
}

// planReading takes unread messages, as they were stored, up to the first change of context. If the model is busy, even
// the first must have the context of its work: two customers' requests are never answered as one.
func (s *session) planReading(unread []store.InboxMessage, busy bool) reading {
	r := reading{context: s.actsFor()}
	bySeq := func(a, b store.InboxMessage) int { return cmp.Compare(a.Seq, b.Seq) }
	for _, message := range slices.SortedFunc(slices.Values(unread), bySeq) {
		if continuesWork(message.Source) {
			r.through = message.Seq
			continue
		}
		context := s.contextOf(message.UserMessage, cmp.Or(r.kept, s.row.Context))
		if (busy || r.through > 0) && !context.Equal(r.context) {
			r.more = true
			break
		}
		if message.SetsContext(len(s.messages) == 0 && r.through == 0) {
			r.kept = cmp.Or(message.Context, r.kept)
		}
		r.through, r.context = message.Seq, context
	}
	return r
}

// continuesWork reports whether a message from this source belongs to the work under way, and has no context of its own.
func continuesWork(source store.Source) bool {
	return slices.Contains([]store.Source{store.SourceTimer, store.SourceCondition, store.SourceJob, store.SourceReminder}, source)
}

// contextOf returns the context under which a message is answered, when the session's own is kept.
func (s *session) contextOf(message store.UserMessage, kept api.Context) api.Context {
	context := message.Context
	if message.Source != store.SourceFollowUp { // What was asked for nobody does not go on as somebody.
		context = cmp.Or(context, kept)
	}
	if context == "" && s.actsFor() != "" { // In the transcript, the zero value leaves the last context in force.
		return api.NoContext
	}
	return context
}

// busy reports whether the model is in the middle of answering something, and has not been told to drop that.
func (s *session) busy(in GenerateInput) bool {
	retried := s.row.Step == in.Step // An earlier attempt has read this step's messages.
	return s.owesResponse() && s.sleep == nil && (retried || in.Step > 1 && !in.Interrupted)
}
