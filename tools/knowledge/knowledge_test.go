package knowledge

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// desk is a library, and a folder for the files that go into it.
type desk struct {
	*Library
	t      *testing.T
	folder string
}

func newDesk(t *testing.T) desk {
	t.Helper()
	return desk{New(filepath.Join(t.TempDir(), "k b?#%")), t, t.TempDir()}
}

func (d desk) write(name, text string) string {
	path := filepath.Join(d.folder, name)
	require.NoError(d.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(d.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (d desk) mustAdd(paths ...string) Added {
	added, err := d.Add(d.t.Context(), Default, paths...)
	require.NoError(d.t, err)
	return added
}

func (d desk) hits(query string) []Hit {
	hits, err := d.Search(d.t.Context(), Default, query, MaxHits)
	require.NoError(d.t, err)
	return hits
}

// answers returns those of a query's hits, best first.
func (d desk) answers(query string) (answers []string) {
	for _, hit := range d.hits(query) {
		answers = append(answers, hit.Answer)
	}
	return answers
}

// jsonl makes a file's text from answers, which it numbers from 1.
func jsonl(answers ...string) string {
	var text strings.Builder
	for i, answer := range answers {
		fmt.Fprintf(&text, "{\"id\": %d, \"answer\": %q}\n", i+1, answer)
	}
	return text.String()
}

func TestLookingCreatesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	_, err := d.Search(t.Context(), Default, "gout", 3)
	assert.ErrorIs(t, err, ErrNoBase)
	assert.ErrorIs(t, d.Check("other"), ErrNoBase)
	assert.ErrorIs(t, d.Remove(t.Context(), Default), ErrNoBase)
	bases, err := d.List(t.Context())
	assert.NoError(t, err)
	assert.Empty(t, bases)
	assert.NoError(t, d.Close())
	assert.NoDirExists(t, d.dir)
}

func TestMissingBaseNamesThoseThatExist(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	file := d.write("a.jsonl", jsonl("gout"))
	d.mustAdd(file)
	_, err := d.ForPath(t.Context(), file)
	require.NoError(t, err)
	assert.EqualError(t, d.Check("drugs"),
		"there is no knowledge base \"drugs\": name one that exists (default), or make it with `dormouse kb add --kb drugs PATH`")
}

func TestNameIsNeverAPath(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	file := d.write("a.jsonl", jsonl("gout"))
	for _, name := range []string{"", ".", "..", "../kb/default", "a/b", `a\b`, file, "a.db", "-a", "a\n", "a\x00", strings.Repeat("a", 61)} {
		_, err := d.Add(t.Context(), name, file)
		assert.ErrorIs(t, err, ErrBadInput, name)
		_, err = d.Search(t.Context(), name, "gout", 3)
		assert.ErrorIs(t, err, ErrBadInput, name)
		assert.ErrorIs(t, d.Remove(t.Context(), name), ErrBadInput, name)
	}
	assert.NoDirExists(t, d.dir)
}

func TestBaseIsOnePrivateFile(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	file, err := resolve(d.write("a.jsonl", jsonl("gout", "flu")))
	require.NoError(t, err)
	d.mustAdd(file)
	d.hits("gout")

	left, err := os.ReadDir(d.dir)
	require.NoError(t, err)
	require.Len(t, left, 2, "the lock and the base")
	info, err := os.Stat(d.path(Default))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	bases, err := d.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []Base{{Name: Default, Records: 2, Files: []string{file}, Bytes: info.Size()}}, bases)
}

func TestDamagedBaseSaysHowToMendIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	file := d.write("a.jsonl", jsonl("gout"))
	d.mustAdd(file)
	require.NoError(t, os.Remove(d.path(Default)))
	require.NoError(t, os.WriteFile(d.path(Default), []byte(strings.Repeat("junk", 999)), 0o600))

	_, err := d.Search(t.Context(), Default, "gout", 3)
	assert.ErrorContains(t, err, "dormouse kb rm default")
	_, err = d.Add(t.Context(), Default, file)
	assert.ErrorContains(t, err, "dormouse kb rm default")
	require.NoError(t, d.Remove(t.Context(), Default))
	assert.Equal(t, 1, d.mustAdd(file).Total)
}

func TestCancelledCallsChangeNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.mustAdd(d.write("a.jsonl", jsonl("gout")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := d.Add(ctx, Default, d.write("a.jsonl", jsonl("flu")))
	assert.ErrorIs(t, err, context.Canceled)
	_, err = d.Search(ctx, Default, "gout", 3)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"gout"}, d.answers("gout flu"))
}

// Two libraries share nothing but the folder, as two processes do.
func TestSearchSeesAllOfAChangeOrNone(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	worker := New(d.dir)
	defer worker.Close()
	changing, stop := context.WithCancel(t.Context())
	var searchers sync.WaitGroup
	defer searchers.Wait()
	defer stop()
	for range 2 {
		searchers.Go(func() {
			for changing.Err() == nil {
				hits, err := worker.Search(t.Context(), Default, "gout", 5)
				if err != nil {
					assert.ErrorIs(t, err, ErrNoBase)
				} else if assert.Len(t, hits, 2) {
					assert.Equal(t, hits[0].Answer, hits[1].Answer)
				}
			}
		})
	}
	for i := range 9 {
		answer := fmt.Sprint("gout ", i)
		d.mustAdd(d.write("a.jsonl", jsonl(answer, answer)))
		hits, err := worker.Search(t.Context(), Default, "gout", 1)
		require.NoError(t, err)
		assert.Equal(t, answer, hits[0].Answer)
		if i%3 == 2 {
			require.NoError(t, d.Remove(t.Context(), Default))
			_, err = worker.Search(t.Context(), Default, "gout", 1)
			assert.ErrorIs(t, err, ErrNoBase)
		}
	}
}

func TestAdditionsAtOnceAreAllKept(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	var adders sync.WaitGroup
	for i := range 4 {
		file := d.write(fmt.Sprint(i, ".txt"), fmt.Sprint("gout ", i))
		adders.Go(func() {
			_, err := New(d.dir).Add(t.Context(), Default, file)
			assert.NoError(t, err)
		})
	}
	adders.Wait()
	assert.Len(t, d.hits("gout"), 4)
}

func TestForPathIndexesTheSameContentsOnce(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	forPath := func(path string) (string, os.FileInfo) {
		base, err := d.ForPath(t.Context(), path)
		require.NoError(t, err)
		info, err := os.Stat(d.path(base))
		require.NoError(t, err)
		return base, info
	}
	base, first := forPath(d.write("a.jsonl", jsonl("gout")))
	_, again := forPath(d.write("copy.jsonl", jsonl("gout")))
	assert.True(t, os.SameFile(first, again))

	edited, _ := forPath(d.write("a.jsonl", jsonl("flu")))
	folder, _ := forPath(d.folder)
	for name, want := range map[string]int{base: 1, edited: 1, folder: 2} {
		hits, err := d.Search(t.Context(), name, "gout flu", 3)
		assert.NoError(t, err)
		assert.Len(t, hits, want)
	}
	_, err := d.Add(t.Context(), base, d.folder)
	assert.ErrorIs(t, err, ErrBadInput, "its name stands for its contents")
}

func TestForPathRemovesOnlyOldTemporaryBases(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.mustAdd(d.write("a.txt", "gout"))
	forText := func(n int) string {
		base, err := d.ForPath(t.Context(), d.write("a.txt", fmt.Sprint("gout ", n)))
		require.NoError(t, err)
		return base
	}
	bases := []string{Default}
	for n := 1; n <= 7; n++ {
		bases = append(bases, forText(n))
	}
	for i, base := range bases { // All are there, for all are recent.
		require.NoError(t, os.Chtimes(d.path(base), time.Time{}, time.Now().AddDate(0, 0, i-20)))
	}
	forText(1)
	latest := forText(8)
	names, err := d.Names()
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{Default, bases[1], bases[5], bases[6], bases[7], latest}, names)
}
