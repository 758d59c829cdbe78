package storetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

var listTests = []test{
	{"SessionsArePagedOnceEachWhileOthersComeChangeAndGo", func(t *testing.T, s fixture) {
		for _, name := range []string{"c", "a b", "e", "$d", "b"} {
			s.claim(name, "run")
			nextMillisecond()
		}
		first, next, err := s.ListSessions(s.ctx, store.SessionFilter{}, store.Page{Limit: 2})
		require.NoError(t, err)
		assert.Equal(t, []store.Session{s.session("b"), s.session("$d")}, first)

		s.claim("new", "run")
		s.claim("c", "run-2")
		require.NoError(t, s.DeleteSession(s.ctx, "$d"))
		assert.Equal(t, "e, a b | c", s.sessionPages(store.SessionFilter{}, store.Page{Cursor: next, Limit: 2}))
		assert.Equal(t, "new, b, e, a b, c", s.sessionPages(store.SessionFilter{}, store.Page{Limit: 5}), "a full page may be the last")
		assert.Equal(t, "c, new, b | e, a b", s.sessionPages(store.SessionFilter{ByUpdate: true}, store.Page{Limit: 3}))
	}},

	{"SessionsAreFilteredAndSearched", func(t *testing.T, s fixture) {
		add := func(name string, profile store.Profile, state api.State) {
			_, err := s.Claim(s.ctx, name, "run", profile)
			require.NoError(t, err)
			s.commit(&store.Fence{Session: name, Run: "run"}, store.Commit{State: &state})
			nextMillisecond()
		}
		s.deliver("an inbox", "is no session")
		add("Émile", store.Profile{Model: "openai/GPT", Agent: "shop", System: "secret"}, api.State{Status: api.StatusCompleted})
		add("child", store.Profile{Parent: "Émile", Agent: "desk"}, api.State{Status: api.StatusYielded, Reason: "100% of a.b"})
		add("long", store.Profile{Agent: "shop"}, api.State{Status: api.StatusFailed, Reason: strings.Repeat("x", 40_000) + "needle"})
		add("ticket", store.Profile{Context: api.NewContext(map[string]string{"customer": `ΟΔΟΣ "7"`})}, api.State{Status: api.StatusCompleted})

		for _, tt := range []struct {
			filter store.SessionFilter
			want   string
		}{
			{store.SessionFilter{Statuses: []api.Status{api.StatusCompleted, api.StatusFailed}}, "ticket | long | Émile"},
			{store.SessionFilter{Statuses: []api.Status{api.StatusRunning}}, ""},
			{store.SessionFilter{Agent: "shop"}, "long | Émile"},
			{store.SessionFilter{Agent: "shop", Search: "needle"}, "long"},
			{store.SessionFilter{Parent: "Émile"}, "child"},
			{store.SessionFilter{Search: "éMI"}, "Émile"},
			{store.SessionFilter{Search: "ai/gpt"}, "Émile"},
			{store.SessionFilter{Search: "DESK"}, "child"},
			{store.SessionFilter{Search: `οδος "`}, "ticket"},
			{store.SessionFilter{Search: "%"}, "child"},
			{store.SessionFilter{Search: "."}, "child"},
			{store.SessionFilter{Search: "$facets.text"}, ""},
			{store.SessionFilter{Search: "customer"}, ""},
			{store.SessionFilter{Search: "secret"}, ""},
		} {
			assert.Equal(t, tt.want, s.sessionPages(tt.filter, store.Page{Limit: 1}), "%+v", tt.filter)
		}

		fence := s.fenceOf("ticket")
		s.commit(&fence, store.Commit{Context: api.NewContext(map[string]string{"customer": "bob"})})
		assert.Equal(t, "ticket", s.sessionPages(store.SessionFilter{Search: "bob"}, store.Page{}))
	}},

	{"RunsArePagedByKind", func(t *testing.T, s fixture) {
		for _, id := range []string{"b", "batch 2", "a", "batch 1", "c"} {
			s.putRun(store.Run{RunKey: store.RunKey{ID: id}, Concurrency: strings.Count(id, "batch")})
			nextMillisecond()
		}
		s.addRows("batch 1", api.StatusPending)
		for kind, want := range map[store.RunKind]string{
			store.RunsAll: "c, batch 1 | a, batch 2 | b", store.RunsSingle: "c, a | b", store.RunsBatches: "batch 1, batch 2",
		} {
			assert.Equal(t, want, pages(s, store.Page{Limit: 2}, func(run store.RunSummary) string { return run.ID },
				func(page store.Page) ([]store.RunSummary, string, error) { return s.ListRuns(s.ctx, kind, page) }))
		}
	}},

	{"RowsArePagedByStatus", func(t *testing.T, s fixture) {
		s.addRows("job", api.StatusFailed, "", api.StatusCompleted, api.StatusFailed, api.StatusPending, api.StatusFailed)
		s.addRows("other", api.StatusFailed)
		assert.Equal(t, "1, 2, 3 | 4, 5, 6", s.rowPages(3))
		assert.Equal(t, "1, 4 | 6", s.rowPages(2, api.StatusFailed))
		assert.Equal(t, "2, 3, 5", s.rowPages(0, api.StatusPending, api.StatusCompleted))
	}},

	{"APageOfLargeRowsEndsEarly", func(t *testing.T, s fixture) {
		for row := 1; row <= 3; row++ {
			s.putRun(store.Run{RunKey: store.RunKey{ID: "job", Row: row}, Vars: api.Vars{"text": strings.Repeat("x", 3<<20)}})
		}
		assert.Equal(t, "1, 2 | 3", s.rowPages(100))
	}},

	{"ACursorThatNoListGaveIsRefused", func(t *testing.T, s fixture) {
		page := store.Page{Cursor: "abcd"}
		_, _, err := s.ListSessions(s.ctx, store.SessionFilter{}, page)
		assert.ErrorIs(t, err, limits.ErrInvalid)
		_, _, err = s.ListRuns(s.ctx, store.RunsAll, page)
		assert.ErrorIs(t, err, limits.ErrInvalid)
		_, _, err = s.ListRows(s.ctx, "job", nil, page)
		assert.ErrorIs(t, err, limits.ErrInvalid)
	}},

	{"AKeyIsFoundByItsStart", func(t *testing.T, s fixture) {
		require.NoError(t, s.CloseKey(s.ctx, "bob", "c is bob's"))
		require.NoError(t, s.CloseKey(s.ctx, "alice", "a is old"))
		for i := range 100 { // So many do not stay with the newest.
			require.NoError(t, s.CloseKey(s.ctx, "alice", fmt.Sprint("d", i)))
		}
		require.NoError(t, s.CloseKey(s.ctx, "alice", "b is new"))
		for prefix, want := range map[string]string{"a is": "a is old", "a is old": "a is old", "b is": "b is new", "c is": "", ". is": "", "e": ""} {
			key, err := s.FindKey(s.ctx, "alice", prefix)
			require.NoError(t, err)
			assert.Equal(t, want, key, prefix)
		}
	}},
}

// pages reads a list to its end, and names its records, with a bar between two pages.
func pages[T any](s fixture, page store.Page, name func(T) string, list func(store.Page) ([]T, string, error)) string {
	var all []string
	for {
		records, next, err := list(page)
		require.NoError(s.t, err)
		var names []string
		for _, record := range records {
			names = append(names, name(record))
		}
		all = append(all, strings.Join(names, ", "))
		if next == "" {
			return strings.Join(all, " | ")
		}
		page.Cursor = next
	}
}

func (s fixture) sessionPages(filter store.SessionFilter, from store.Page) string {
	return pages(s, from, func(session store.Session) string { return session.Name },
		func(page store.Page) ([]store.Session, string, error) { return s.ListSessions(s.ctx, filter, page) })
}

func (s fixture) rowPages(limit int, statuses ...api.Status) string {
	return pages(s, store.Page{Limit: limit}, func(row store.Run) string { return fmt.Sprint(row.Row) },
		func(page store.Page) ([]store.Run, string, error) { return s.ListRows(s.ctx, "job", statuses, page) })
}
