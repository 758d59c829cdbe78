package knowledge

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryFormOfRecordIsRead(t *testing.T) {
	t.Parallel()
	whole := Record{"7", "about", "What is gout?", "Arthritis"}
	for _, tt := range []struct {
		name, text string
		want       Record
	}{
		{"lines.jsonl", `{"id": "7", "qtype": "about", "question": "What is gout?", "answer": "Arthritis", "text": "both"}`, whole},
		{"list.json", `[{"ID": 7, "QType": "about", "Question": "What is gout?", "TEXT": "Arthritis"}]`, whole},
		{"commas.csv", "Id,QTYPE,Question,Answer,url\r\n7,about,What is gout?,Arthritis,x\r\n", whole},
		{"tabs.tsv", "id\tqtype\tquestion\tanswer\ttext\n7\tabout\tWhat is gout?\t\tArthritis\n", whole},
		{"spreadsheet.txt", "id\tqtype\tquestion\tanswer\n7\tabout\tWhat is gout?\tArthritis\n", whole},
		{"no-extension", `{"id": 7, "qtype": "about", "question": "What is gout?", "answer": "Arthritis"}`, whole},
		{"no-id.jsonl", `{"id": null, "text": "gout"}`, Record{ID: "no-id.jsonl#1", Answer: "gout"}},
		{"numbers.jsonl", `{"id": 12345678901234567890, "question": "gout", "answer": 4.50}`, Record{"12345678901234567890", "", "gout", "4.50"}},
		{"unanswered.csv", "id,question,answer\n1,gout,\n", Record{ID: "1", Question: "gout"}},
		{"prose.txt", "Answer\nabout gout", Record{"prose.txt#1", "text", "prose", "Answer about gout"}},
		{"colour.log", "\x1b[32mgout\x1b[0m", Record{"colour.log#1", "text", "colour", "gout"}},
		{"colour.jsonl", `{"id": 1, "text": "\u001b[1;32mgout"}`, Record{ID: "1", Answer: "gout"}},
		{"code.py", "# gout\nx = 1", Record{"code.py#1", "text", "code", "# gout x = 1"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			fx := newFixture(t)
			require.Equal(t, 1, fx.mustAdd(fx.write(tt.name, tt.text)).Total)
			assert.Equal(t, tt.want, fx.hits("gout")[0].Record)
		})
	}
}

func TestBadFileChangesNothing(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.jsonl", jsonl("gout")))
	for _, tt := range []struct{ name, text, want string }{
		{"a.jsonl", jsonl("flu") + "\n{oops\n", "a.jsonl: line 3: bad JSON"},
		{"a.jsonl", jsonl("flu") + `{"title": "x", "body": "y"}`, `line 2: the record has only "body, title"`},
		{"a.jsonl", jsonl("flu") + `{"answer": ["x"]}`, `line 2: "answer" is a list or an object`},
		{"a.jsonl", jsonl("flu", " "), "line 2: the record has no question and no answer"},
		{"a.jsonl", jsonl("flu", strings.Repeat("x", maxRecordBytes+1)), "line 2: the record is over the limit"},
		{"b.csv", "question,answer\nflu,x\na,b,c\n", "b.csv: line 3: got 3 cells"},
		{"b.csv", "name,price\nflu,1\n", `line 2: the record has only "name, price"`},
		{"b.csv", "", "has no records"},
		{"b.md", " \n", "has no text"},
		{"b.pdf", "%PDF-1.7 flu", "it is a PDF"},
	} {
		_, err := fx.Add(t.Context(), Default, fx.write("good.txt", "flu"), fx.write(tt.name, tt.text))
		assert.ErrorIs(t, err, ErrBadInput)
		assert.ErrorContains(t, err, tt.want)
		assert.Equal(t, []string{"gout"}, fx.answers("gout flu"))
	}
}

func TestFailedFirstAdditionMakesNoBase(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	for _, path := range []string{fx.folder, filepath.Join(fx.folder, "missing.md")} {
		_, err := fx.Add(t.Context(), Default, path)
		assert.ErrorIs(t, err, ErrBadInput)
		assert.ErrorIs(t, fx.Check(Default), ErrNoBase)
	}
}

func TestFileIsKnownByAnyPath(t *testing.T) {
	t.Parallel()
	for name, alias := range map[string]func(from, to string) error{"symbolic link": os.Symlink, "hard link": os.Link, "moved": os.Rename} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(t)
			first, second := fx.write("a.jsonl", jsonl("gout", "flu")), filepath.Join(fx.folder, "b.jsonl")
			assert.Equal(t, 2, fx.mustAdd(first, fx.folder+"/./a.jsonl", fx.folder).Total)
			require.NoError(t, alias(first, second))
			assert.Equal(t, Added{Unchanged: 1, Total: 2, Skipped: []Skip{}}, fx.mustAdd(second))

			fx.write("b.jsonl", jsonl("acute gout"))
			assert.Equal(t, Added{Records: 1, Files: 1, Dropped: 2, Total: 1, Skipped: []Skip{}}, fx.mustAdd(second))
			assert.Equal(t, []string{"acute gout"}, fx.answers("gout flu"))
		})
	}
}

func TestCopyKeepsItsRecordsWhenTheOriginalIsEdited(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	assert.Equal(t, 1, fx.mustAdd(fx.write("a.jsonl", jsonl("gout")), fx.write("b.jsonl", jsonl("gout"))).Total)
	fx.mustAdd(fx.write("a.jsonl", jsonl("flu")))
	assert.ElementsMatch(t, []string{"gout", "flu"}, fx.answers("gout flu"))
}

func TestFilesWithTheSameIDsKeepApart(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("x/faq.jsonl", jsonl("gout")))
	fx.mustAdd(fx.write("y/faq.jsonl", jsonl("flu")))
	assert.ElementsMatch(t, []string{"gout", "flu"}, fx.answers("gout flu"))

	fx.mustAdd(fx.write("x/faq.jsonl", ""))
	assert.Equal(t, []string{"flu"}, fx.answers("gout flu"), "an emptied file takes only its own")
}

func TestEditedBaseScoresAsANewOne(t *testing.T) {
	t.Parallel()
	edited, fresh := newFixture(t), newFixture(t)
	edited.mustAdd(edited.write("a.jsonl", jsonl("gout gout flu", "café 痛风", "mumps")))
	for _, fx := range []fixture{edited, fresh} {
		fx.mustAdd(fx.write("a.jsonl", jsonl("gout", "flu and gout")))
	}
	const query = "gout flu cafe 痛风 mumps"
	assert.Len(t, fresh.hits(query), 2)
	assert.Equal(t, fresh.hits(query), edited.hits(query))
}

func TestFolderIsFollowedAndItsOtherFilesAreSkipped(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.write("docs/sub/a.md", "# Gout\nIt hurts.")
	gone := fx.write("docs/b.txt", "gout b")
	fx.mustAdd(fx.write("docs-2/c.txt", "gout c"))
	require.NoError(t, os.RemoveAll(filepath.Join(fx.folder, "docs-2")))
	pipe, loop := filepath.Join(fx.folder, "docs/pipe"), filepath.Join(fx.folder, "docs/loop")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	require.NoError(t, os.Symlink(".", loop))
	want := []Skip{
		{filepath.Dir(fx.write("docs/.git/HEAD", "gout")), reasonHidden},
		{fx.write("docs/logo.png", "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x01\x02\x03\x04"), reasonBinary},
		{fx.write("docs/empty.md", ""), reasonEmpty},
		{fx.write("docs/package.json", `{"name": "gout"}`), reasonNoAnswers},
		{fx.write("docs/sizes.json", `[1, 2]`), reasonNoAnswers},
		{pipe, reasonUnreadable},
		{loop, reasonUnreadable},
	}
	assert.ElementsMatch(t, want, fx.mustAdd(filepath.Dir(gone)).Skipped)
	assert.Equal(t, Record{"sub/a.md#1", "text", "Gout", "It hurts."}, fx.hits("hurts")[0].Record)

	require.NoError(t, os.Remove(gone))
	fx.mustAdd(filepath.Dir(gone))
	assert.ElementsMatch(t, []string{"It hurts.", "gout c"}, fx.answers("gout"))
}

func TestDigestChangesOnlyWithTheContents(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	after := func(answer string) string {
		fx.mustAdd(fx.write("a.jsonl", jsonl(answer)))
		digest, err := fx.Digest(t.Context(), Default)
		require.NoError(t, err)
		return digest
	}
	first := after("gout")
	assert.Equal(t, first, after("gout"))
	assert.NotEqual(t, first, after("flu"))
}
