package storetest

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var everyStatus = []api.Status{api.StatusPending, api.StatusRunning, api.StatusCompleted, api.StatusFailed, api.StatusCancelled}

var rowTests = []test{
	{"AddingKeepsTheRowsThatAreThere", func(t *testing.T, s fixture) {
		first, second := fullRun(store.RunKey{ID: "job", Row: 1}), fullRun(store.RunKey{ID: "job", Row: 2})
		require.NoError(t, s.AddRows(s.ctx, nil))
		require.NoError(t, s.AddRows(s.ctx, []store.Run{second}))
		standing := s.run(second.RunKey)
		assert.WithinDuration(t, time.Now(), standing.CreatedAt, time.Minute)

		third := newRow("job", 3, api.StatusPending)
		require.NoError(t, s.AddRows(s.ctx, []store.Run{first, newRow("job", 2, api.StatusPending), third}))
		rows := s.rows("job")
		require.Len(t, rows, 3)
		assert.Equal(t, standing, rows[1])
		assert.Equal(t, []store.Run{first, second, third}, []store.Run{timeless(rows[0]), timeless(rows[1]), timeless(rows[2])})
		s.assertAbsent(store.RunKey{ID: "job"})
	}},

	{"PagesAreInOrderOfNumber", func(t *testing.T, s fixture) {
		s.putRun(store.Run{RunKey: store.RunKey{ID: "job"}})
		s.addRows("other", api.StatusPending)
		for _, number := range []int{100, 2, 10, 9} {
			require.NoError(t, s.AddRows(s.ctx, []store.Run{newRow("job", number, api.StatusPending)}))
		}
		for _, page := range []struct {
			after, limit int
			want         []int
		}{{0, 9, []int{2, 9, 10, 100}}, {0, 1, []int{2}}, {2, 2, []int{9, 10}}, {11, 9, []int{100}}, {100, 9, nil}} {
			rows, err := s.Rows(s.ctx, "job", page.after, page.limit)
			require.NoError(t, err)
			assert.Equal(t, page.want, numbers(rows), page)
		}
	}},

	{"ManyRowsAreAddedInOneCall", func(t *testing.T, s fixture) {
		const many = 1100
		s.addRows("job", slices.Repeat([]api.Status{api.StatusPending}, many)...)
		assert.Equal(t, upTo(many), numbers(s.rows("job")))
		assert.Equal(t, api.Tally{Rows: many}, s.tally("job"))
	}},

	{"TakingGivesTheFirstPendingRowAndThenTheSameOne", func(t *testing.T, s fixture) {
		s.putRun(store.Run{RunKey: store.RunKey{ID: "job"}, Chain: api.Chain{Status: api.StatusRunning}, Owner: "a"})
		s.addRows("job", api.StatusCompleted, api.StatusFailed, api.StatusPending, api.StatusCancelled, api.StatusPending)
		s.addRows("other", api.StatusPending)
		s.take("other", "a")

		want := newRow("job", 3, api.StatusRunning)
		want.Owner = "a"
		taken := s.take("job", "a")
		assert.Equal(t, want, timeless(taken))
		assert.Equal(t, taken, s.run(taken.RunKey))
		assert.Equal(t, 5, s.take("job", "b").Row)
		assert.Equal(t, want, timeless(s.take("job", "a")))
		s.assertNoneToTake("job", "c")

		s.update(taken.RunKey, func(row *store.Run) {
			assert.Equal(t, want, timeless(*row))
			row.Chain.Status = api.StatusCompleted
		})
		s.assertNoneToTake("job", "a")
		s.update(store.RunKey{ID: "job", Row: 2}, func(row *store.Run) { row.Chain.Status = api.StatusPending })
		assert.Equal(t, 2, s.take("job", "a").Row)
	}},

	{"TrimmingDeletesOnlyTheLastRowsOfItsBatch", func(t *testing.T, s fixture) {
		run := s.putRun(store.Run{RunKey: store.RunKey{ID: "job"}})
		s.addRows("job", api.StatusCompleted, api.StatusPending, api.StatusPending)
		s.addRows("other", api.StatusPending, api.StatusPending)

		require.NoError(t, s.TrimRows(s.ctx, "job", 1))

		assert.Equal(t, []int{1, 2}, []int{s.tally("job").Rows, s.tally("other").Rows})
		assert.Equal(t, run, s.run(run.RunKey))
	}},

	{"ARunIsNeverTakenRequeuedOrTalliedAsARow", func(t *testing.T, s fixture) {
		for _, status := range everyStatus {
			run := s.putRun(store.Run{RunKey: store.RunKey{ID: "job"}, Chain: api.Chain{Status: status, Usage: fullUsage}, Owner: "a"})
			s.assertNoneToTake("job", "a")
			require.NoError(t, s.RequeueRows(s.ctx, "job"))
			assert.Zero(t, s.tally("job"))
			assert.Equal(t, run, s.run(run.RunKey))
		}
	}},

	{"RequeueingChangesOnlyTheStatusAndOwnerOfUnfinishedRows", func(t *testing.T, s fixture) {
		other := s.putRun(fullRun(store.RunKey{ID: "other", Row: 1}))
		var want []store.Run
		for i, status := range everyStatus {
			row := fullRun(store.RunKey{ID: "job", Row: i + 1})
			row.Chain.Status = status
			s.putRun(row)
			if status != api.StatusCompleted {
				row.Chain.Status, row.Owner = api.StatusPending, ""
			}
			want = append(want, row)
		}
		require.NoError(t, s.RequeueRows(s.ctx, "job"))

		rows := s.rows("job")
		require.Len(t, rows, len(want))
		for i, row := range rows {
			assert.Equal(t, want[i], timeless(row))
			s.update(row.RunKey, func(stored *store.Run) { assert.Equal(t, row, *stored) })
		}
		assert.Equal(t, other, s.run(other.RunKey))
		assert.Equal(t, 1, s.take("job", "owner").Row, "the owner of row 2 has lost it")
	}},

	{"ATallyFollowsEveryWrite", func(t *testing.T, s fixture) {
		assert.Zero(t, s.tally("job"))
		s.addRows("other", everyStatus...)
		for i, status := range everyStatus {
			for j := range i + 1 {
				require.NoError(t, s.AddRows(s.ctx, []store.Run{newRow("job", 10*i+j+1, status)}))
			}
		}
		assert.Equal(t, api.Tally{Rows: 15, Running: 2, Completed: 3, Failed: 4, Cancelled: 5}, s.tally("job"))

		usage := fullUsage
		usage.Merge(fullUsage)
		for _, number := range []int{1, 1, 21} {
			s.update(store.RunKey{ID: "job", Row: number}, func(row *store.Run) { row.Chain.Usage = fullUsage })
		}
		require.NoError(t, s.RequeueRows(s.ctx, "job"))
		s.take("job", "a")
		assert.Equal(t, api.Tally{Rows: 15, Running: 1, Completed: 3, Usage: usage}, s.tally("job"))
	}},

	{"ALargeRowComesBackWhole", func(t *testing.T, s fixture) {
		large := newRow("job", 2, api.StatusFailed)
		large.Vars["text"] = overSixteenMB()
		require.NoError(t, s.AddRows(s.ctx, []store.Run{newRow("job", 1, api.StatusCompleted), large, newRow("job", 3, api.StatusPending)}))
		require.NoError(t, s.RequeueRows(s.ctx, "job"))
		assertWhole(t, s.take("job", "a").Vars["text"])
		assert.Equal(t, api.Tally{Rows: 3, Running: 1, Completed: 1}, s.tally("job"))

		rows := s.rows("job")
		require.Equal(t, upTo(3), numbers(rows))
		assertWhole(t, rows[1].Vars["text"])
	}},
}

func newRow(id string, number int, status api.Status) store.Run {
	return store.Run{
		RunKey: store.RunKey{ID: id, Row: number},
		Chain:  api.Chain{Status: status},
		Vars:   api.Vars{"text": strconv.Itoa(number)},
	}
}

// addRows adds a row of each status, numbered from 1.
func (s fixture) addRows(id string, statuses ...api.Status) {
	var rows []store.Run
	for i, status := range statuses {
		rows = append(rows, newRow(id, i+1, status))
	}
	require.NoError(s.t, s.AddRows(s.ctx, rows))
}

// rows reads every page.
func (s fixture) rows(id string) (all []store.Run) {
	for after := 0; ; after = all[len(all)-1].Row {
		page, err := s.Rows(s.ctx, id, after, 1000)
		require.NoError(s.t, err)
		if len(page) == 0 {
			return all
		}
		require.Greater(s.t, page[0].Row, after)
		all = append(all, page...)
	}
}

func (s fixture) take(id, owner string) store.Run {
	row, err := s.TakeRow(s.ctx, id, owner)
	require.NoError(s.t, err)
	return row
}

func (s fixture) assertNoneToTake(id, owner string) {
	_, err := s.TakeRow(s.ctx, id, owner)
	assert.ErrorIs(s.t, err, store.ErrNotFound)
}

func (s fixture) tally(id string) api.Tally {
	tally, err := s.Tally(s.ctx, id)
	require.NoError(s.t, err)
	return tally
}

func numbers(rows []store.Run) (all []int) {
	for _, row := range rows {
		all = append(all, row.Row)
	}
	return all
}

func upTo(last int) (all []int) {
	for i := range last {
		all = append(all, i+1)
	}
	return all
}
