package textfile_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/dormouse/dormouse/internal/textfile"
)

func save(t *testing.T, text string, as encoding.Encoding) string {
	t.Helper()
	saved, err := as.NewEncoder().String(text)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "a.txt")
	require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
	return path
}

func TestAStreamReadsTheSameHoweverItWasSaved(t *testing.T) {
	// Lines of an odd length put a line end across the edge of a buffer.
	text := strings.Repeat("“Größe” à 5 € – ação!\n\n", 5000)
	for _, as := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, charmap.Windows1252,
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
			got, err := textfile.ReadStrict(save(t, strings.ReplaceAll(text, "\n", lineEnd), as), len(text))
			require.NoError(t, err)
			same := string(got) == text
			assert.True(t, same, "%v with %q", as, lineEnd)
		}
	}
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	for _, c := range []struct {
		text string
		as   encoding.Encoding
		want string
	}{
		{"id 1: да", charmap.Windows1251, "not UTF-8"},
		{"test的结果", simplifiedchinese.GBK, "not UTF-8"},
		{"テスト", japanese.ShiftJIS, "not UTF-8"},
		{"café", charmap.Macintosh, "not UTF-8"},
		{"są", charmap.Windows1250, "not UTF-8"},
		{"café, then damage: a\xff", encoding.Nop, "not UTF-8: save the file as UTF-8"},
		{"PK\x03\x04", encoding.Nop, "spreadsheet"},
		{"\x1f\x8b\x08", encoding.Nop, "gunzip"},
		{"%PDF-1.7", encoding.Nop, "pdftotext"},
		{"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x01\x00\x00\x00\x01\x08\x06", encoding.Nop, "binary"},
		{strings.Repeat("a", 101), encoding.Nop, "over the limit of 100 bytes"},
	} {
		_, err := textfile.ReadStrict(save(t, c.text, c.as), 100)
		assert.ErrorContains(t, err, "a.txt: ", c.text)
		assert.ErrorContains(t, err, c.want, c.text)
	}
	_, err := textfile.Open(t.TempDir())
	assert.ErrorContains(t, err, "is a directory: give a file")
	_, err = textfile.Open(filepath.Join(t.TempDir(), "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
