// Package storetest is the one suite that every [store.Store] must pass. It knows only what the
// interfaces promise. What a back end adds, such as its migrations and how it survives a crash, is
// for that back end's own tests.
package storetest

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

// Run tests a back end. Each call of open must return a new, empty store, which Run closes.
func Run(t *testing.T, open func(t *testing.T) store.Store) {
	t.Helper()
	for _, group := range []struct {
		name  string
		tests []test
	}{
		{"Sessions", sessionTests},
		{"Transcripts", transcriptTests},
		{"Drafts", draftTests},
		{"Inboxes", inboxTests},
		{"Ledger", ledgerTests},
		{"Blobs", blobTests},
		{"Snapshots", snapshotTests},
		{"EarlierSnapshots", earlierSnapshotTests},
		{"Library", libraryTests},
		{"Runs", runTests},
		{"Rows", rowTests},
		{"RunRaces", runRaceTests},
		{"Trajectories", trajectoryTests},
		{"Accounts", accountTests},
		{"FollowUps", followUpTests},
		{"Hosts", hostTests},
		{"Lists", listTests},
		{"Fences", fenceTests},
		{"Values", valueTests},
		{"Races", raceTests},
		{"Model", modelTests},
	} {
		t.Run(group.name, func(t *testing.T) {
			for _, test := range group.tests {
				t.Run(test.name, func(t *testing.T) {
					s := open(t)
					t.Cleanup(func() { require.NoError(t, s.Close()) })
					test.run(t, fixture{Store: s, t: t, ctx: t.Context()})
				})
			}
		})
	}
}

// RunShared tests what two processes do to one database. Each call of open must return two stores
// that were opened apart on the same new, empty one, which RunShared closes.
func RunShared(t *testing.T, open func(t *testing.T) (store.Store, store.Store)) {
	t.Helper()
	for _, test := range runRaceTests {
		t.Run(test.name, func(t *testing.T) {
			s, twin := open(t)
			t.Cleanup(func() { require.NoError(t, errors.Join(s.Close(), twin.Close())) })
			test.run(t, fixture{Store: s, twin: twin, t: t, ctx: t.Context()})
		})
	}
}

// RunCollector tests a back end that is a [store.Collector] too. It calls open as [Run] does.
func RunCollector(t *testing.T, open func(t *testing.T) store.Store) {
	t.Helper()
	for _, test := range slices.Concat(collectorTests, pruneTests) {
		t.Run(test.name, func(t *testing.T) {
			s := open(t)
			t.Cleanup(func() { require.NoError(t, s.Close()) })
			require.Implements(t, (*store.Collector)(nil), s)
			test.run(t, fixture{Store: s, t: t, ctx: t.Context()})
		})
	}
}

type test struct {
	name string
	run  func(t *testing.T, s fixture)
}
