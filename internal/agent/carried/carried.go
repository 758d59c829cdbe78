// Package carried reads what a compaction keeps of the events that it replaces, for those who cannot read these because
// they have been pruned. Package agent writes it, with more that only a worker needs. Its JSON is stored.
package carried

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// State is what a session's events had added up to when a compaction was made.
type State struct {
	Briefing store.Briefing `json:"briefing,omitzero"`
	// Context is that of the latest message.
	Context  api.Context    `json:"context,omitempty"`
	Packages store.Packages `json:"packages,omitzero"`
	HandedIn []HandedIn     `json:"given,omitempty"`
	// Folder came with the message whose Seq is FolderSeq.
	Folder    *store.Folder `json:"folder,omitempty"`
	FolderSeq int64         `json:"folder_seq,omitempty"`
}

// HandedIn is the files that came with the message whose Seq this is.
type HandedIn struct {
	Seq   int64        `json:"seq"`
	Files []store.File `json:"files"`
}

// Files returns all that were handed in.
func (s State) Files() (files []store.File) {
	for _, handed := range s.HandedIn {
		files = append(files, handed.Files...)
	}
	return files
}

// Of returns a compaction's state.
func Of(c store.Compaction) (state State) {
	_ = json.Unmarshal(c.Carried, &state) // A worker wrote it.
	return state
}

const summaryLead = "[Earlier steps were summarised to save room. Your variables and files are as they were, " +
	"and `await runtime.search(\"words\")` finds what was said or printed in full.]\n"

// Messages returns the user's messages that the model reads in place of what a compaction replaces.
func Messages(c store.Compaction) []string {
	return slices.Concat(c.Task, []string{summaryLead + c.Summary})
}

// Replaces returns the event as a compaction, if it is one that stands for all that a session has had pruned.
func Replaces(event store.Event, pruned int64) (store.Compaction, bool) {
	c, ok := event.Body.(store.Compaction)
	return c, ok && pruned > 0 && c.Through >= pruned
}

// Pruned returns the state of the first compaction that stands for a session's pruned events. It is empty if none are.
func Pruned(ctx context.Context, from store.Transcripts, row store.Session) (State, error) {
	const page = 100
	for after := row.Pruned; after > 0; {
		events, err := from.Events(ctx, row.Name, after, page)
		if err != nil {
			return State{}, err
		}
		if len(events) == 0 {
			return State{}, fmt.Errorf("session %q: %w", row.Name, store.ErrNotFound)
		}
		for _, event := range events {
			if c, ok := Replaces(event, row.Pruned); ok {
				return Of(c), nil
			}
			after = event.Seq
		}
	}
	return State{}, nil
}
