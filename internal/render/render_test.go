package render

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var now = time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)

// assertGolden compares got with a file that reads like the terminal. ESC is written as \e there.
func assertGolden(t *testing.T, name, got string) {
	t.Helper()
	got = strings.ReplaceAll(got, "\x1b", `\e`)
	path := filepath.Join("testdata", name+".golden")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), got)
}

func usage(in, out int64, requests, unreported int) api.Usage {
	return api.Usage{Tokens: api.Tokens{InputTokens: in, OutputTokens: out}, Requests: requests, Unreported: unreported}
}

func TestChecksShowTheirAdvice(t *testing.T) {
	var out strings.Builder
	Checks(&out, []Check{
		{Name: "python", Status: "ok", Detail: "3.12.4 at /usr/bin/python3"},
		{Name: "engine", Status: "warn", Detail: "not running", Advice: "start one with: dormouse serve"},
		{Name: "model", Status: "fail", Detail: "the server said:\nno such model", Advice: "name one with --model"},
	})
	assertGolden(t, "checks", out.String())
}

func TestNoteIsOneLine(t *testing.T) {
	var out strings.Builder
	Note(&out, "following %s", "a\nb\a")
	assert.Equal(t, "following a b␇\n", out.String())
}
