package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

var inboxTests = []test{
	{"LettersWaitInOrderWithNoSession", func(t *testing.T, s fixture) {
		s.deliver("alice", "c", "a")
		newest := s.deliver("alice", "b")

		var last int64
		for _, got := range s.inbox("alice") {
			assert.Greater(t, got.Seq, last)
			last, got.Seq = got.Seq, 0
			assert.Equal(t, message(got.Key), got)
		}
		assert.Equal(t, last, newest)
		assert.Equal(t, []string{"c", "a", "b"}, s.unread("alice"))
	}},

	{"AKeyIsDeliveredOnceToEachInbox", func(t *testing.T, s fixture) {
		newest := s.deliver("alice", "a", "b", "a")
		assert.Equal(t, newest, s.deliver("alice", "a"))
		s.deliver("bob", "a")
		assert.Equal(t, []string{"a", "b"}, s.unread("alice"))
		assert.Equal(t, []string{"a"}, s.unread("bob"))
	}},

	{"ACommitReadsThroughASeq", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.deliver("bob", "a")
		through := s.deliver("alice", "a", "b")
		s.deliver("alice", "c")
		s.commit(&fence, store.Commit{ReadThrough: through})
		assert.Equal(t, []string{"c"}, s.unread("alice"))
		assert.Equal(t, []string{"a"}, s.unread("bob"))
	}},

	{"AReadLetterNeverComesBack", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		read := s.deliver("alice", "a")
		s.commit(&fence, store.Commit{ReadThrough: read})

		assert.Zero(t, s.deliver("alice", "a"))
		assert.Greater(t, s.deliver("alice", "b"), read, "Seq goes on rising in an emptied inbox")
		s.commit(&fence, store.Commit{ReadThrough: read})
		assert.Equal(t, []string{"b"}, s.unread("alice"))
	}},

	{"AClosedKeyHasNoLetter", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		first := s.deliver("alice", "a")
		s.deliver("alice", "b", "c")
		s.deliver("bob", "c")
		for _, key := range []string{"c", "never sent", "b", "c"} {
			require.NoError(t, s.CloseKey(s.ctx, "alice", key))
		}
		assert.Equal(t, first, s.deliver("alice", "b", "never sent"))
		assert.Equal(t, []string{"a"}, s.unread("alice"))
		assert.Equal(t, []string{"c"}, s.unread("bob"))

		s.commit(&fence, store.Commit{ReadThrough: first})
		assert.Zero(t, s.deliver("alice"))
		s.deliver("alice", "d")
		assert.Equal(t, []string{"d"}, s.unread("alice"))
		for key, want := range map[string]bool{"a": true, "b": true, "d": true, "never sent": true, "e": false} {
			has, err := s.HasKey(s.ctx, "alice", key)
			require.NoError(t, err)
			assert.Equal(t, want, has, key)
		}
	}},

	{"DeliveringNothingOnlyLooks", func(t *testing.T, s fixture) {
		assert.Zero(t, s.deliver("alice"))
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "alice"), store.ErrNotFound)
		newest := s.deliver("alice", "a")
		assert.Equal(t, newest, s.deliver("alice"))
	}},
}
