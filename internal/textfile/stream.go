package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// sampleBytes is how much of a file shows its encoding.
const sampleBytes = 4096

// Name is what a message calls the file that [Open] opens.
func Name(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// Open streams a text file, or standard input for "-", with no byte order mark and with LF line
// ends. It turns UTF-16 into UTF-8, and leaves other bytes for [UTF8] to judge. It refuses a file
// that is not text.
func Open(path string) (io.ReadCloser, error) {
	file := io.NopCloser(os.Stdin)
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%w: check the path", err)
		}
		file = opened
	}
	text, err := decodeStream(file)
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", Name(path), err)
	}
	return struct {
		io.Reader
		io.Closer
	}{text, file}, nil
}

// ReadStrict returns all that [Open] gives, as [UTF8]. Unlike [Read], it refuses what it cannot
// decode. The limit is on the text, not on the file.
func ReadStrict(path string, limit int) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err == nil && len(text) <= limit {
		text, err = UTF8(text)
	}
	if len(text) > limit {
		err = fmt.Errorf("it is over the limit of %d bytes: split it", limit)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name(path), err)
	}
	return text, nil
}

func decodeStream(file io.Reader) (io.Reader, error) {
	raw := bufio.NewReaderSize(file, sampleBytes)
	sample, err := raw.Peek(sampleBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: give a file that you can read", err)
	}
	if err := checkText(sample); err != nil {
		return nil, err
	}
	var text io.Reader = raw
	if encoding := detect(sample); encoding != unicode.UTF8 {
		text = encoding.NewDecoder().Reader(raw)
	}
	return transform.NewReader(text, &lineEnds{atStart: true}), nil
}

// signatures start the files that people most often take for text.
var signatures = []struct{ prefix, refusal string }{
	{"PK\x03\x04", "it is a spreadsheet, a document or a ZIP archive, not text: save it as CSV or plain text, or unpack it"},
	{"\xd0\xcf\x11\xe0", "it is a spreadsheet or a document, not text: save it as CSV or plain text"},
	{"\x1f\x8b", "it is compressed with gzip: unpack it with gunzip"},
	{"%PDF-", "it is a PDF, not text: extract its text, as pdftotext does"},
	{"PAR1\x15", "it is Parquet, not text: export it as JSONL or CSV"},
	{`{\rtf`, "it is rich text: save it as plain text"},
}

func checkText(sample []byte) error {
	for _, s := range signatures {
		if bytes.HasPrefix(sample, []byte(s.prefix)) {
			return errors.New(s.refusal)
		}
	}
	// Logs have backspaces and escapes, and a stray NUL does not make text binary.
	text, controls := Decode(sample), 0
	for _, b := range text {
		if b < '\a' || b > '\r' && b < 0x1a {
			controls++
		}
	}
	if controls > 1 && controls*50 > len(text) {
		return errors.New("it is binary, not text: give a text file in UTF-8")
	}
	return nil
}

// lineEnds turns CRLF and CR into LF. It drops a byte order mark at the start of any line, for files
// get joined with their marks.
type lineEnds struct{ atStart bool }

func (l *lineEnds) Reset() { l.atStart = true }

func (l *lineEnds) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	const mark = "\ufeff"
	for read < len(src) {
		b, rest := src[read], src[read:]
		switch {
		case written == len(dst):
			return written, read, transform.ErrShortDst
		case (b == '\r' || b == mark[0]) && len(rest) < len(mark) && !atEOF:
			return written, read, transform.ErrShortSrc
		case l.atStart && bytes.HasPrefix(rest, []byte(mark)):
			read += len(mark)
			continue
		case b == '\r':
			if b = '\n'; len(rest) > 1 && rest[1] == '\n' {
				read++
			}
		}
		dst[written], l.atStart = b, b == '\n'
		written++
		read++
		if !l.atStart {
			line, _, _ := bytes.Cut(src[read:], []byte("\n"))
			line, _, _ = bytes.Cut(line, []byte("\r"))
			copied := copy(dst[written:], line)
			written, read = written+copied, read+copied
		}
	}
	return written, read, nil
}
