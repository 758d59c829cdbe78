package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/store"
)

var ledgerTests = []test{
	{"TheFirstRecordOfAnExecutionStands", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		first := store.Execution{ID: "x", Kernel: "k1", Notes: []string{"the kernel restarted"}}
		assert.Equal(t, first, s.begin(fence, first))
		first.Calls = []store.Call{s.record("alice", "x", call(1, "ok"))}

		assert.Equal(t, first, s.begin(s.claim("alice", "run-2"), store.Execution{ID: "x", Kernel: "k2"}))
		assert.Equal(t, first, s.execution("alice", "x"))
		assert.Equal(t, "k1", s.session("alice").Kernel)
	}},

	{"ANewRecordsKernelBecomesTheSessionsIfSet", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.begin(fence, store.Execution{ID: "x", Kernel: "k1"})
		s.begin(fence, store.Execution{ID: "y", Kernel: "k2"})
		s.begin(fence, store.Execution{ID: "never to run"})
		assert.Empty(t, s.begin(fence, store.Execution{ID: "never to run", Kernel: "k3"}).Kernel)
		assert.Equal(t, "k2", s.session("alice").Kernel)
	}},

	{"TheFirstRecordOfACallStandsAndCallsComeInOrder", func(t *testing.T, s fixture) {
		s.begin(s.claim("alice", "run"), store.Execution{ID: "x"})
		for _, seq := range []int{10, 0, 2} {
			assert.Equal(t, call(seq, "first"), s.record("alice", "x", call(seq, "first")))
			assert.Equal(t, call(seq, "first"), s.record("alice", "x", call(seq, "second")))
		}
		assert.Equal(t, []store.Call{call(0, "first"), call(2, "first"), call(10, "first")}, s.execution("alice", "x").Calls)
	}},

	{"AnExecutionThatIsNotOpenIsNotFound", func(t *testing.T, s fixture) {
		fence := fill(s, "alice")
		fill(s, "bob")
		s.begin(fence, store.Execution{ID: "open"})
		s.commit(&fence, store.Commit{CloseExecution: "x"})

		for _, at := range []struct{ session, id string }{{"alice", "x"}, {"alice", "never begun"}, {"bob", "open"}, {"nobody", "x"}} {
			_, err := s.RecordCall(s.ctx, at.session, at.id, call(1, "ok"))
			assert.ErrorIs(t, err, store.ErrNotFound, at)
			_, err = s.Execution(s.ctx, at.session, at.id)
			assert.ErrorIs(t, err, store.ErrNotFound, at)
		}
		assert.Equal(t, "open", s.execution("alice", "open").ID)
		assert.Len(t, s.execution("bob", "x").Calls, 1)
		assert.Empty(t, s.begin(fence, store.Execution{ID: "x"}).Calls, "its calls went with it")
	}},
}
