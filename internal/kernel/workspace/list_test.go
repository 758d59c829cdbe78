package workspace_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

func TestALargeWorkspaceStoresOnlyWhatChangedAndComesBackWhole(t *testing.T) {
	const files = 1500
	r := newRig(t)
	for i := range files {
		r.write(fmt.Sprintf("%d/%d", i%7, i), fmt.Sprint("content ", i))
	}
	var saved store.Workspace
	save := func() {
		var err error
		r.puts = 0
		saved, err = workspace.Save(t.Context(), r.dir, saved, workspace.Given{}, saved.Seq+1, r.blobs)
		require.NoError(t, err)
		needed := store.Snapshot{Workspace: saved}.Blobs()
		for hash := range r.data {
			if !needed[hash] {
				delete(r.data, hash)
			}
		}
	}
	save()
	assert.Less(t, r.puts, files/5, "small files share blobs")
	workspace.ForgetPages()
	save()
	assert.Zero(t, r.puts)
	r.write("3/1004", "changed")
	save()
	assert.Equal(t, 2, r.puts, "the file and its page")
	record, err := json.Marshal(saved)
	require.NoError(t, err)
	assert.Less(t, len(record), 25_000)

	require.NoError(t, os.Remove(r.path("2/2")))
	save()
	workspace.ForgetPages()
	loaded, err := workspace.Load(t.Context(), saved, r.blobs)
	require.NoError(t, err)
	assert.Equal(t, []string{"3/1004"}, workspace.Written(loaded, 1))
	other := newRig(t)
	other.blobs = r.blobs
	require.Empty(t, other.restore(loaded.Files...))
	assert.Equal(t, tree(t, r.dir), tree(t, other.dir))

	delete(r.data, saved.Pages[1])
	workspace.ForgetPages()
	rest, err := workspace.Load(t.Context(), saved, r.blobs)
	require.ErrorIs(t, err, workspace.ErrDamaged)
	assert.NotEmpty(t, rest.Files)
	assert.True(t, workspace.MayConcern(rest.LeftOut[0], "any/file"))
	save()
	mended, err := workspace.Load(t.Context(), saved, r.blobs)
	require.NoError(t, err)
	assert.Equal(t, paths(loaded.Files), paths(mended.Files))
}
