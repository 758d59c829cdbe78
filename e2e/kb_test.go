package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestKnowledgeBasesAreKeptWithNoEngine(t *testing.T) {
	t.Parallel()
	u := &chainUser{user: user{t, testenv.NewEnv(t), ""}, dir: t.TempDir()}
	faq := u.save("faq.csv", "ID,QType,Question,Answer\n7,about,What is gout?,\"A kind of\narthritis.\"\n")
	u.save("notes.md", "# Café\n\nOpen at nine.\n")
	u.save(".secret", "hidden")

	assert.Contains(t, u.expect(2, "kb", "search", "gout").Stderr, "dormouse kb add PATH")
	assert.Equal(t, testenv.Result{Stdout: "added 1 record from 1 file: default has 1 record\n"}, u.expect(0, "kb", "add", faq))
	assert.Equal(t, testenv.Result{Stdout: "[Retrieved 1] id=7 qtype=about\nQuestion: What is gout?\nAnswer: A kind of arthritis.\n"},
		u.expect(0, "kb", "search", `what's "gout" (acute) - AND why?`))

	added := u.expect(0, "kb", "add", u.dir)
	assert.Equal(t, "added 1 record from 1 file, had 1 file already: default has 2 records\n", added.Stdout)
	assert.Contains(t, added.Stderr, "skipped 1 hidden")
	hits := parse[[]object](t, u.expect(0, "kb", "search", "--json", "--top-k", "1", "cafe", "hours").Stdout)
	require.Len(t, hits, 1)
	assert.Equal(t, "notes.md#1", hits[0]["id"])
	assert.Regexp(t, `default +2 .* 2 files`, u.expect(0, "kb", "ls").Stdout)

	assert.Contains(t, u.expect(2, "kb", "add", u.save("bad.jsonl", "{\"text\": \"a\"}\n{\"text\": \n")).Stderr, "bad.jsonl: line 2")
	assert.Contains(t, u.expect(2, "kb", "search", "--kb", "defualt", "gout").Stderr, "(default)")
	assert.Contains(t, u.expect(2, "kb", "search", "--kb", filepath.Join(u.dir, "gone.jsonl"), "gout").Stderr, "no such file")

	assert.Equal(t, "removed knowledge base default\n", u.expect(0, "kb", "rm", "default").Stdout)
	assert.JSONEq(t, `[]`, u.expect(0, "kb", "ls", "--json").Stdout)
}

func TestSearchOfAFilePassesOnNoControlCodes(t *testing.T) {
	t.Parallel()
	u := &chainUser{user: user{t, testenv.NewEnv(t), ""}, dir: t.TempDir()}
	file := u.save("odd\x1b.jsonl", `{"id": "\u001bc", "question": "bell\u0007", "answer": "gout \u009b1m \u202e"}`)

	shown := u.expect(0, "kb", "search", "--kb", file, "gout").Stdout +
		u.expect(0, "kb", "search", "--kb", file, "--json", "gout").Stdout + u.expect(0, "kb", "ls").Stdout
	assert.Contains(t, shown, "Question: bell\n")
	assert.Contains(t, shown, "(temporary)")
	assert.NotRegexp(t, `[\x07\x1b\x{9b}\x{202e}]`, shown)
}
