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
	"golang.org/x/text/encoding/unicode"

	"github.com/dormouse/dormouse/internal/textfile"
)

func TestEveryWaySavedReadsTheSame(t *testing.T) {
	encodings := map[string]encoding.Encoding{
		"UTF-8":            unicode.UTF8,
		"UTF-8, marked":    unicode.UTF8BOM,
		"UTF-16LE":         unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE":         unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-16LE, marked": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE, marked": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	}
	for name, enc := range encodings {
		t.Run(name, func(t *testing.T) {
			for _, text := range []string{"", "a", "- café 🐭\n\n- b\n", "k: 一只睡鼠在冬天睡很久\n"} {
				for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
					saved, err := enc.NewEncoder().String(strings.ReplaceAll(text, "\n", lineEnd))
					require.NoError(t, err)
					assert.Equal(t, text, string(textfile.Decode([]byte(saved))))
				}
			}
		})
	}
}

func TestDamageStaysLocal(t *testing.T) {
	long := strings.Repeat("a", 99)
	assert.Equal(t, "a\ufffdb", string(textfile.Decode([]byte("a\xffb"))))
	assert.Equal(t, long+"\x00", string(textfile.Decode([]byte(long+"\x00"))), "a stray NUL is not UTF-16")
	assert.Equal(t, "one short\x00", string(textfile.Decode([]byte("one short\x00"))), "nor is it in a short text")
}

func TestReadHoldsItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.txt")
	_, err := textfile.Read(path, 4)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("ab\r\n"), 0o600))
	text, err := textfile.Read(path, 4)
	require.NoError(t, err)
	assert.Equal(t, "ab\n", string(text))

	_, err = textfile.Read(path, 3)
	assert.ErrorContains(t, err, "a.txt is larger than the limit of 3 bytes")
}
