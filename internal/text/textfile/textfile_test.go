package textfile_test

import (
	"bufio"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

func save(t *testing.T, text string, as encoding.Encoding) string {
	t.Helper()
	saved, err := as.NewEncoder().String(text)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "a.txt")
	require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
	return path
}

func TestUnicodeReadsTheSameHoweverItWasSaved(t *testing.T) {
	// Lines of an odd length put a line end across the edge of a buffer.
	text := strings.Repeat("“Größe” à 5 € – 睡鼠 🐭 \ufffd!\n\n", 5000)
	for _, as := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
			path := save(t, strings.ReplaceAll(text, "\n", lineEnd), as)
			for _, named := range []textfile.Encoding{textfile.UTF8, "windows-1252"} {
				got, err := named.Read(path, len(text))
				require.NoError(t, err)
				same := string(got) == text
				assert.True(t, same, "%v with %q, read as %q", as, lineEnd, named)
			}
		}
	}
}

func TestAnotherEncodingIsReadOnlyByItsName(t *testing.T) {
	for _, c := range []struct {
		text  string
		as    encoding.Encoding
		names []string
	}{
		{"Dvořák, Łódź", charmap.Windows1250, []string{"windows-1250", "CP1250", "1250", "Windows1250"}},
		{"“café” 5 €", charmap.Windows1252, []string{"windows-1252", "latin-1", "iso_8859_1"}},
		{"Müller", charmap.CodePage850, []string{"cp850", "IBM850", "850"}},
		{"да", charmap.Windows1251, []string{"windows-1251"}},
		{"café", charmap.Macintosh, []string{"macintosh", "mac_roman"}},
		{"テスト", japanese.ShiftJIS, []string{"shift_jis", "Shift-JIS", "cp932"}},
		{"test的结果", simplifiedchinese.GBK, []string{"gbk", "gb2312", "cp936"}},
		{"잠", korean.EUCKR, []string{"euc_kr", "cp949"}},
	} {
		text := strings.Repeat("plain\n", 9000) + c.text + "\nmore"
		path := save(t, strings.ReplaceAll(text, "\n", "\r\n"), c.as)
		_, err := textfile.UTF8.Read(path, 1<<20)
		assert.Regexp(t, "a.txt: line 9001 is not UTF-8: .*--encoding", err, c.text)
		for _, name := range c.names {
			named, err := textfile.ParseEncoding(name)
			require.NoError(t, err)
			got, err := named.Read(path, 1<<20)
			require.NoError(t, err, name)
			same := string(got) == text
			assert.True(t, same, name)
		}
	}
	for _, name := range []string{"ansi", "klingon", "utf-7"} {
		_, err := textfile.ParseEncoding(name)
		assert.ErrorContains(t, err, "not an encoding", name)
	}
}

func TestUTF16WithNoMarkNeedsItsName(t *testing.T) {
	path := save(t, "id,text\n1,a\n", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM))
	_, err := textfile.UTF8.Read(path, 100)
	assert.Regexp(t, "line 1 .*--encoding", err)
	text, err := textfile.Encoding("utf-16-le").Read(path, 100)
	require.NoError(t, err)
	assert.Equal(t, "id,text\n1,a\n", string(text))
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	for _, c := range []struct {
		data  string
		named textfile.Encoding
		want  string
	}{
		{"café\nthen damage: a\xff", "", "line 2 is not UTF-8"},
		{"\ufeffa\r\xe9", "", "line 2 is not UTF-8"},
		{"cut \xe2\x82", "", "line 1 is not UTF-8"},
		{"a\n\xe9", "utf-8", "line 2 is not utf-8"},
		{"a\nb\x81 c", "shift_jis", "line 2 is not shift_jis: save it as UTF-8, or give another --encoding"},
		{"PK\x03\x04", "cp850", "spreadsheet"},
		{"\x1f\x8b\x08", "", "gunzip"},
		{"%PDF-1.7", "", "pdftotext"},
		{"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x01\x00\x00\x00\x01\x08\x06", "", "binary"},
		{"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x01\x00\x00\x00\x01\x08\x06", "windows-1252", "binary"},
		{strings.Repeat("a", 101), "", "over the limit of 100 bytes"},
	} {
		_, err := c.named.Read(save(t, c.data, encoding.Nop), 100)
		assert.ErrorContains(t, err, "a.txt: ", c.data)
		assert.ErrorContains(t, err, c.want, c.data)
	}
	_, err := textfile.Read(t.TempDir(), 100)
	assert.ErrorContains(t, err, "is a directory: give a file")
	_, err = textfile.Read(filepath.Join(t.TempDir(), "absent"), 100)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAStreamIsDecodedAsItComes(t *testing.T) {
	pipe, writer := io.Pipe()
	defer writer.Close()
	go writer.Write([]byte("caf\xe9\r")) //nolint:errcheck // The test hangs if it fails.
	text, err := textfile.Encoding("windows-1252").NewReader(pipe)
	require.NoError(t, err)
	line, err := bufio.NewReader(text).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "café\n", line)

	all, err := textfile.UTF8.ReadAll(iotest.OneByteReader(strings.NewReader("\ufeffé\r\n\ufeff🐭\r\r\n")), 100)
	require.NoError(t, err)
	assert.Equal(t, "é\n🐭\n\n", string(all))
}

func TestLossyKeepsDamageLocal(t *testing.T) {
	assert.Equal(t, "a\ufffdb\n", textfile.Lossy([]byte("a\xffb\r\n")))
	assert.Equal(t, "hé", textfile.Lossy([]byte("\xff\xfeh\x00\xe9\x00")))
}
