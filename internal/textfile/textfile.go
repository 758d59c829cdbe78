// Package textfile reads text as people's editors and shells really save it,
// and hands it over as UTF-8 with LF line ends. It knows nothing of formats.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the decoded text of a file, and refuses one that holds more than
// limit bytes. Pipes can be read too.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return Decode(data), nil
}

// Decode turns UTF-8 or UTF-16, with or without a byte order mark, into valid
// UTF-8 with no mark and LF line ends. What cannot be decoded becomes U+FFFD.
func Decode(data []byte) []byte {
	// These decoders replace what they cannot read, and so never fail.
	text, _ := detect(data).NewDecoder().Bytes(data)
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
}

func detect(data []byte) encoding.Encoding {
	// With no mark, UTF-16 shows in its zero bytes: text in UTF-8 has none, while
	// in UTF-16 each ASCII character has one, always on the same side.
	var zeros [2]int
	for i, b := range data {
		if b == 0 {
			zeros[i%2]++
		}
	}
	most := max(zeros[0], zeros[1])
	stray := most == 1 && len(data) > 8 && utf8.Valid(data)
	unmarked := len(data)%2 == 0 && most*50 > len(data) && !stray

	little := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	big := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return little
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return big
	case unmarked && zeros[1] > zeros[0]:
		return little
	case unmarked:
		return big
	default:
		return unicode.UTF8
	}
}

// NewReader decodes a stream as it comes. It can tell UTF-16 only by its byte
// order mark, for which it waits for three bytes, and it leaves line ends alone.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}
