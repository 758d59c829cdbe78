package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/store"
)

var blobTests = []test{
	{"ABlobIsKeptUnderItsHash", func(t *testing.T, s fixture) {
		for _, data := range []string{"", "text", "\x00\xff\xfe"} {
			for range 2 {
				hash := s.put("alice", []byte(data))
				assert.Equal(t, store.BlobHash([]byte(data)), hash)
				assert.Equal(t, data, string(s.blob("alice", hash)))
			}
		}
	}},

	{"ABlobBelongsToOneSession", func(t *testing.T, s fixture) {
		hash := s.put("alice", []byte("secret"))
		_, err := s.Blob(s.ctx, "bob", hash)
		assert.ErrorIs(t, err, store.ErrNotFound)
		_, err = s.Blob(s.ctx, "alice", store.BlobHash([]byte("never put")))
		assert.ErrorIs(t, err, store.ErrNotFound)
	}},
}
