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

// A fixture is a library, and a folder for the files that go into it.
type fixture struct {
	*Library
	t      *testing.T
	folder string
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	return fixture{New(filepath.Join(t.TempDir(), "k b?#%")), t, t.TempDir()}
}

func (fx fixture) write(name, text string) string {
	path := filepath.Join(fx.folder, name)
	require.NoError(fx.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(fx.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (fx fixture) mustAdd(paths ...string) Added {
	added, err := fx.Add(fx.t.Context(), Default, paths...)
	require.NoError(fx.t, err)
	return added
}

func (fx fixture) hits(query string) []Hit {
	hits, err := fx.Search(fx.t.Context(), Default, query, MaxHits)
	require.NoError(fx.t, err)
	return hits
}

// answers returns those of a query's hits, best first.
func (fx fixture) answers(query string) (answers []string) {
	for _, hit := range fx.hits(query) {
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
	fx := newFixture(t)
	_, err := fx.Search(t.Context(), Default, "gout", 3)
	assert.ErrorIs(t, err, ErrNoBase)
	assert.ErrorIs(t, fx.Check("other"), ErrNoBase)
	assert.ErrorIs(t, fx.Remove(t.Context(), Default), ErrNoBase)
	bases, err := fx.List(t.Context())
	assert.NoError(t, err)
	assert.Empty(t, bases)
	assert.NoError(t, fx.Close())
	assert.NoDirExists(t, fx.dir)
}

func TestMissingBaseNamesThoseThatExist(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	file := fx.write("a.jsonl", jsonl("gout"))
	fx.mustAdd(file)
	_, err := fx.ForPath(t.Context(), file)
	require.NoError(t, err)
	assert.EqualError(t, fx.Check("drugs"),
		"there is no knowledge base \"drugs\": name one that exists (default), or make it with `dormouse kb add --kb drugs PATH`")
}

func TestNameIsNeverAPath(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	file := fx.write("a.jsonl", jsonl("gout"))
	for _, name := range []string{"", ".", "..", "../kb/default", "a/b", `a\b`, file, "a.db", "-a", "a\n", "a\x00", strings.Repeat("a", 61)} {
		_, err := fx.Add(t.Context(), name, file)
		assert.ErrorIs(t, err, ErrBadInput, name)
		_, err = fx.Search(t.Context(), name, "gout", 3)
		assert.ErrorIs(t, err, ErrBadInput, name)
		assert.ErrorIs(t, fx.Remove(t.Context(), name), ErrBadInput, name)
	}
	assert.NoDirExists(t, fx.dir)
}

func TestBaseIsOnePrivateFile(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	file, err := resolve(fx.write("a.jsonl", jsonl("gout", "flu")))
	require.NoError(t, err)
	fx.mustAdd(file)
	fx.hits("gout")

	left, err := os.ReadDir(fx.dir)
	require.NoError(t, err)
	require.Len(t, left, 2, "the lock and the base")
	info, err := os.Stat(fx.path(Default))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	bases, err := fx.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []Base{{Name: Default, Records: 2, Files: []string{file}, Bytes: info.Size()}}, bases)
}

func TestDamagedBaseSaysWhatToDo(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	file := fx.write("a.jsonl", jsonl("gout"))
	fx.mustAdd(file)
	require.NoError(t, os.Remove(fx.path(Default)))
	require.NoError(t, os.WriteFile(fx.path(Default), []byte(strings.Repeat("junk", 999)), 0o600))

	_, err := fx.Search(t.Context(), Default, "gout", 3)
	assert.ErrorContains(t, err, "dormouse kb rm default")
	_, err = fx.Add(t.Context(), Default, file)
	assert.ErrorContains(t, err, "dormouse kb rm default")
	require.NoError(t, fx.Remove(t.Context(), Default))
	assert.Equal(t, 1, fx.mustAdd(file).Total)
}

func TestCancelledCallsChangeNothing(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.jsonl", jsonl("gout")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := fx.Add(ctx, Default, fx.write("a.jsonl", jsonl("flu")))
	assert.ErrorIs(t, err, context.Canceled)
	_, err = fx.Search(ctx, Default, "gout", 3)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"gout"}, fx.answers("gout flu"))
}

// Two libraries share nothing but the folder, as two processes do.
func TestSearchSeesAllOfAChangeOrNone(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	worker := New(fx.dir)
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
		fx.mustAdd(fx.write("a.jsonl", jsonl(answer, answer)))
		hits, err := worker.Search(t.Context(), Default, "gout", 1)
		require.NoError(t, err)
		assert.Equal(t, answer, hits[0].Answer)
		if i%3 == 2 {
			require.NoError(t, fx.Remove(t.Context(), Default))
			_, err = worker.Search(t.Context(), Default, "gout", 1)
			assert.ErrorIs(t, err, ErrNoBase)
		}
	}
}

func TestAdditionsAtOnceAreAllKept(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	var adders sync.WaitGroup
	for i := range 4 {
		file := fx.write(fmt.Sprint(i, ".txt"), fmt.Sprint("gout ", i))
		adders.Go(func() {
			_, err := New(fx.dir).Add(t.Context(), Default, file)
			assert.NoError(t, err)
		})
	}
	adders.Wait()
	assert.Len(t, fx.hits("gout"), 4)
}

func TestForPathIndexesTheSameContentsOnce(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	forPath := func(path string) (string, os.FileInfo) {
		base, err := fx.ForPath(t.Context(), path)
		require.NoError(t, err)
		info, err := os.Stat(fx.path(base))
		require.NoError(t, err)
		return base, info
	}
	base, first := forPath(fx.write("a.jsonl", jsonl("gout")))
	_, again := forPath(fx.write("copy.jsonl", jsonl("gout")))
	assert.True(t, os.SameFile(first, again))

	edited, _ := forPath(fx.write("a.jsonl", jsonl("flu")))
	folder, _ := forPath(fx.folder)
	for name, want := range map[string]int{base: 1, edited: 1, folder: 2} {
		hits, err := fx.Search(t.Context(), name, "gout flu", 3)
		assert.NoError(t, err)
		assert.Len(t, hits, want)
	}
	_, err := fx.Add(t.Context(), base, fx.folder)
	assert.ErrorIs(t, err, ErrBadInput, "its name stands for its contents")
}

func TestForPathRemovesOnlyOldTemporaryBases(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.txt", "gout"))
	forText := func(n int) string {
		base, err := fx.ForPath(t.Context(), fx.write("a.txt", fmt.Sprint("gout ", n)))
		require.NoError(t, err)
		return base
	}
	bases := []string{Default}
	for n := 1; n <= 7; n++ {
		bases = append(bases, forText(n))
	}
	for i, base := range bases { // All are there, for all are recent.
		require.NoError(t, os.Chtimes(fx.path(base), time.Time{}, time.Now().AddDate(0, 0, i-20)))
	}
	forText(1)
	latest := forText(8)
	names, err := fx.Names()
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{Default, bases[1], bases[5], bases[6], bases[7], latest}, names)
}
