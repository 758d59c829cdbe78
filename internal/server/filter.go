package server

import (
	"net/url"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// The types of a stream's events that are not in the transcript.
const (
	typeStatus  = "status"
	typeDelta   = "delta"
	typeDiscard = "discard"
	typeError   = "error"
)

// typeUnconfirmed picks speech that is held or rejected, so that "speech" picks what may be shown.
const typeUnconfirmed = "unconfirmed_speech"

// knownTypes are what the parameter "types" can name.
var knownTypes = []string{
	store.Speech{}.Type(), typeUnconfirmed, typeStatus,
	store.UserMessage{}.Type(), store.ModelResponse{}.Type(), store.RequestUsage{}.Type(), store.ToolResult{}.Type(),
	store.HostCall{}.Type(), store.Briefing{}.Type(), store.Notice{}.Type(), store.Compaction{}.Type(),
}

// filter is what a stream's client has asked to see.
type filter struct {
	types  []string // none for all
	deltas bool
}

func readFilter(query url.Values) (f filter, err error) {
	for _, list := range query["types"] {
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(knownTypes, name) {
				return f, badRequest("types: got %.40q, want some of %s", name, strings.Join(knownTypes, ","))
			}
			f.types = append(f.types, name)
		}
	}
	f.deltas, err = isOn(query, "deltas")
	return f, err
}

func (f filter) passes(update starter.Update) bool {
	name := typeStatus
	if update.Event != nil {
		name = update.Event.Body.Type()
		if speech, ok := update.Event.Body.(store.Speech); ok && speech.Status != store.SpeechConfirmed {
			name = typeUnconfirmed
		}
	} else if update.State == nil {
		return f.deltas
	}
	return len(f.types) == 0 || slices.Contains(f.types, name)
}
