package retention

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/store"
)

// transcript makes a sleeping session with the events of a commit, and then one for each body.
func (f fixture) transcript(name string, profile store.Profile, commit store.Commit, bodies ...store.Body) {
	f.ok(f.Store.Claim(f.t.Context(), name, "run", profile))
	commit.Fence, commit.State = store.Fence{Session: name, Run: "run"}, &api.State{Status: api.StatusYielded}
	for _, body := range bodies {
		commit.Events = append(commit.Events, store.Event{ID: "event", At: time.Now(), Body: body})
	}
	f.ok(f.Store.Append(f.t.Context(), commit))
}

func (f fixture) pruneTranscripts(names ...string) TranscriptReport {
	report, err := f.PruneTranscripts(f.t.Context(), Policy{Now: time.Now().Add(time.Minute)}, names...)
	require.NoError(f.t, err)
	return report
}

func TestTranscriptIsPrunedOnlyAsFarAsNothingNeedsIt(t *testing.T) {
	t.Parallel()
	f := onSQLite(t)
	prompt, cell := store.UserMessage{Text: "go"}, store.ToolResult{Kernel: "kernel"}
	through := func(seq int64) store.Compaction { return store.Compaction{Through: seq} }
	running, upload := store.Jobs{Running: []store.Job{{PID: 1}}}, store.UserMessage{Files: []store.File{{Path: "data"}}}
	for name, test := range map[string]struct {
		events []store.Body
		parent string
		want   int64
	}{
		"the latest compaction":          {events: []store.Body{prompt, cell, through(1), cell, through(3)}, want: 3},
		"the last cell stays":            {events: []store.Body{prompt, cell, through(1), cell, through(4)}, want: 1},
		"a job that runs stays":          {events: []store.Body{prompt, running, through(1), cell, through(3)}, want: 1},
		"a job that has ended goes":      {events: []store.Body{prompt, running, store.Jobs{}, cell, through(3)}, want: 3},
		"a file that no snapshot has":    {events: []store.Body{prompt, upload, through(1), cell, through(3)}, want: 1},
		"a child that has yet to report": {events: []store.Body{prompt, cell, through(1)}, parent: "parent"},
		"a session that never compacted": {events: []store.Body{prompt, cell, cell}},
	} {
		f.transcript(name, store.Profile{Parent: test.parent}, store.Commit{}, test.events...)
		f.pruneTranscripts(name)
		row, err := f.Store.Session(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, test.want, row.Pruned, name)
	}
	assert.Equal(t, []string{"a session that never compacted"}, f.pruneTranscripts().Uncompacted)

	old := store.Event{ID: "old", At: time.Now().Add(-2 * time.Hour), Body: prompt}
	f.transcript("recent", store.Profile{}, store.Commit{Events: []store.Event{old}}, prompt, through(1), cell, through(3))
	report, err := f.PruneTranscripts(t.Context(), Policy{OlderThan: time.Hour, Now: time.Now()})
	require.NoError(t, err)
	require.Len(t, report.Transcripts, 1)
	assert.EqualValues(t, 1, report.Transcripts[0].Through, "a later compaction replaces events that are too new")
}

func TestOnlyTheBlobsThatPrunedEventsAloneNeedAreFreed(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) fixture{"sqlite": onSQLite, "mongo": onMongo} {
		t.Run(name, func(t *testing.T) {
			f := open(t)
			var all []store.File
			file := map[string][]store.File{}
			for _, content := range []string{"sent once", "sent again", "handed in", "held", "unread"} {
				hash, err := f.Store.PutBlob(t.Context(), "alice", []byte(content))
				require.NoError(t, err)
				file[content] = []store.File{{Path: content, Blobs: []string{hash}}}
				all = append(all, file[content]...)
			}
			state, err := json.Marshal(carried.State{HandedIn: []carried.HandedIn{{Files: file["handed in"]}}})
			require.NoError(t, err)
			hold := store.FollowUp{ID: "hold", Kind: store.FollowUpSpeech, Stage: store.StageStarted, Files: file["held"]}
			f.transcript("alice", store.Profile{}, store.Commit{FollowUps: []store.FollowUp{hold}},
				store.Speech{Files: all}, store.Compaction{Through: 1, Carried: state}, store.Speech{Files: file["sent again"]})
			f.ok(f.Store.Deliver(t.Context(), "alice", []store.InboxMessage{{Key: "wake", UserMessage: store.UserMessage{Files: file["unread"]}}}))

			require.Len(t, f.pruneTranscripts().Transcripts, 1)
			for _, file := range all {
				_, err := f.Store.Blob(t.Context(), "alice", file.Blobs[0])
				assert.Equal(t, file.Path == "sent once", errors.Is(err, store.ErrNotFound), file.Path)
			}
		})
	}
}
