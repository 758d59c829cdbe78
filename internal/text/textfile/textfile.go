// Package textfile turns the bytes that people's editors and shells save into UTF-8 with LF line ends.
// It never guesses a code page, and it knows nothing of formats.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Name is what a message calls the file that [Open] opens.
func Name(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// Open returns the bytes of a file, or of standard input for "-", which closing leaves open.
func Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: check the path", err)
	}
	return file, nil
}

// Read is [Encoding.Read] for a file that --encoding does not apply to.
func Read(path string, limit int) ([]byte, error) {
	text, err := UTF8.Read(path, limit)
	if bad, ok := errors.AsType[*EncodingError](err); ok {
		return nil, fmt.Errorf("%s: line %d is not UTF-8: save it as UTF-8", Name(path), bad.Line)
	}
	return text, err
}

// Read returns the text of a file, or of standard input for "-". The limit is on the text's bytes.
func (e Encoding) Read(path string, limit int) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := e.For(path).ReadAll(file, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name(path), err)
	}
	return text, nil
}

// ErrTooLong is in the error for a text that is over its limit.
var ErrTooLong = errors.New("it is over the limit")

// ReadAll returns all that [Encoding.NewReader] gives, up to a limit in bytes.
func (e Encoding) ReadAll(r io.Reader, limit int) ([]byte, error) {
	decoded, err := e.NewReader(r)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(decoded, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("%w of %d bytes", ErrTooLong, limit)
	}
	return text, nil
}

// Argument returns a command's argument as UTF-8. A shell hands on a file's bytes as they are.
func (e Encoding) Argument(text string) (string, error) {
	if utf8.ValidString(text) {
		return text, nil
	}
	decoded, err := e.ReadAll(strings.NewReader(text), utf8.UTFMax*len(text))
	return string(decoded), err
}

// NewReader decodes a stream as it comes. It waits for the first bytes, to refuse what is not text.
// Bytes that are not in the encoding end the stream with an [EncodingError].
func (e Encoding) NewReader(r io.Reader) (io.Reader, error) {
	decoder, err := e.decoder()
	if err != nil {
		return nil, err
	}
	raw := bufio.NewReader(r)
	if _, err := raw.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: give a file that you can read", err)
	}
	start, _ := raw.Peek(raw.Buffered()) // Asking for more could block.
	if err := checkText(start, decoder); err != nil {
		return nil, err
	}
	text := transform.NewReader(raw, transform.Chain(decoder, encoding.UTF8Validator, &lineEnds{}))
	return &lineCounter{text: text, encoding: e, line: 1}, nil
}

// Lossy decodes UTF-8, or what a byte order mark says, with U+FFFD for all else. It is for looking
// through a file, never for taking text from one.
func Lossy(data []byte) string {
	text, _, _ := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder(), &lineEnds{}), data)
	return string(text)
}

// signatures start the files that people most often take for text.
var signatures = []struct{ prefix, kind, advice string }{
	{"PK\x03\x04", "a spreadsheet, a document or a ZIP archive", "save it as CSV or plain text, or unpack it"},
	{"\xd0\xcf\x11\xe0", "a spreadsheet or a document in an old format or with a password", "save it as .xlsx with no password, CSV or plain text"},
	{"\x1f\x8b", "compressed with gzip", "unpack it with gunzip"},
	{"%PDF-", "a PDF", "extract its text, as pdftotext does"},
	{"PAR1\x15", "Parquet", "export it as JSONL or CSV"},
	{`{\rtf`, "RTF", "save it as plain text"},
}

func checkText(start []byte, decoder transform.Transformer) error {
	for _, s := range signatures {
		if bytes.HasPrefix(start, []byte(s.prefix)) {
			return fmt.Errorf("it is %s, not text: %s", s.kind, s.advice)
		}
	}
	text, _, _ := transform.Bytes(decoder, start) // A decoder replaces what it cannot read, and never fails.
	// Logs have backspaces and escapes, and a lone NUL does not make text binary.
	controls := 0
	for _, b := range text {
		if b < '\a' || b > '\r' && b < 0x1a {
			controls++
		}
	}
	if controls > 1 && controls*50 > len(text) {
		return errors.New("from line 1 it is binary, not text: give a text file, and if it is UTF-16 with no byte order mark, add --encoding utf-16le")
	}
	return nil
}

// lineCounter gives a decoder's failure its line.
type lineCounter struct {
	text     io.Reader
	encoding Encoding
	line     int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	n, err := c.text.Read(p)
	c.line += bytes.Count(p[:n], []byte("\n"))
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = &EncodingError{Line: c.line, Encoding: c.encoding}
	}
	return n, err
}

// lineEnds turns CRLF and CR into LF. It drops a byte order mark at the start of any line, for files
// get joined with their marks. It must be given whole characters.
type lineEnds struct{ inLine, afterCR bool }

func (l *lineEnds) Reset() { *l = lineEnds{} }

func (l *lineEnds) Transform(dst, src []byte, _ bool) (written, read int, _ error) {
	const mark = "\ufeff"
	for read < len(src) {
		rest, afterCR := src[read:], l.afterCR
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		l.afterCR = rest[0] == '\r'
		switch {
		case afterCR && rest[0] == '\n':
			read++
		case rest[0] == '\r' || rest[0] == '\n':
			dst[written] = '\n'
			l.inLine = false
			written++
			read++
		case !l.inLine && bytes.HasPrefix(rest, []byte(mark)):
			read += len(mark)
		default:
			if end := bytes.IndexAny(rest, "\r\n"); end >= 0 {
				rest = rest[:end]
			}
			copied := copy(dst[written:], rest)
			l.inLine = true
			written += copied
			read += copied
		}
	}
	return written, read, nil
}
