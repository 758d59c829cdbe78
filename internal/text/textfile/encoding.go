package textfile

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Encoding is the name that a user gave for the encoding of text. A byte order mark beats it.
type Encoding string

// UTF8 is the encoding when none is named.
const UTF8 Encoding = ""

type encodingKey struct{}

// WithEncoding notes the encoding that a request names, for whatever reads a file on its behalf.
func WithEncoding(ctx context.Context, e Encoding) context.Context {
	return context.WithValue(ctx, encodingKey{}, e)
}

// EncodingOf returns what [WithEncoding] noted, or [UTF8].
func EncodingOf(ctx context.Context) Encoding {
	e, _ := ctx.Value(encodingKey{}).(Encoding)
	return e
}

// EncodingError says where text stops being in the encoding that it was read in.
type EncodingError struct {
	Line     int
	Encoding Encoding
}

func (e *EncodingError) Error() string {
	if e.Encoding == UTF8 {
		return fmt.Sprintf("line %d is not UTF-8: save it as UTF-8, or name its encoding, as in --encoding windows-1252", e.Line)
	}
	return fmt.Sprintf("line %d is not %s: save it as UTF-8, or give another --encoding", e.Line, e.Encoding)
}

// ParseEncoding takes a name as IANA, browsers, Windows or Python spell it.
func ParseEncoding(name string) (Encoding, error) {
	_, err := Encoding(name).lookUp()
	return Encoding(name), err
}

// aliases are the names in common use that neither index has.
var aliases = map[string]string{
	"cp858": "ibm00858", "cp874": "windows-874", "cp932": "shift_jis", "cp936": "gbk", "cp949": "euc-kr", "cp950": "big5",
	"macroman": "macintosh", "utf8sig": "utf-8", "utf16": "utf-16", "utf16le": "utf-16le", "utf16be": "utf-16be",
}

func (e Encoding) lookUp() (encoding.Encoding, error) {
	name := strings.ToLower(cmp.Or(string(e), "utf-8"))
	bare := strings.NewReplacer("-", "", "_", "", " ", "").Replace(name)
	codePage := "cp" + strings.TrimLeft(bare, "abcdefghijklmnopqrstuvwxyz")
	for _, spelling := range []string{name, strings.ReplaceAll(name, "_", "-"), aliases[bare], bare, aliases[codePage], codePage} {
		if found, err := htmlindex.Get(spelling); err == nil {
			return found, nil
		}
		if found, _ := ianaindex.IANA.Encoding(spelling); found != nil {
			return found, nil
		}
	}
	return nil, fmt.Errorf("%.40q is not an encoding that dormouse knows: use one such as windows-1252, cp850, shift_jis or utf-16le", string(e))
}

// decoder leaves UTF-8 as it is, for its caller to validate.
func (e Encoding) decoder() (transform.Transformer, error) {
	named, err := e.lookUp()
	if err != nil {
		return nil, err
	}
	if named == unicode.UTF8 {
		return unicode.BOMOverride(transform.Nop), nil
	}
	return unicode.BOMOverride(strict{named.NewDecoder()}), nil
}

// strict spoils the U+FFFD that a decoder writes for what it cannot read, so that it fails validation.
type strict struct{ transform.Transformer }

func (s strict) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = s.Transformer.Transform(dst, src, atEOF)
	if at := strings.IndexRune(string(dst[:written]), utf8.RuneError); at >= 0 {
		dst[at] = 0xff
	}
	return written, read, err
}

// For returns the encoding to read a file in. One flag serves all of a command's files, such as rows from
// Excel and a chain from an editor, so a file that is UTF-8 throughout, and not just ASCII, stays that.
func (e Encoding) For(path string) Encoding {
	if e == UTF8 || path == "-" {
		return e
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // A pipe cannot be read twice.
		return e
	}
	file, err := os.Open(path)
	if err != nil {
		return e
	}
	defer file.Close()
	text, beyondASCII := bufio.NewReader(file), false
	for {
		r, size, err := text.ReadRune()
		if errors.Is(err, io.EOF) && beyondASCII {
			return UTF8
		}
		if err != nil || r == 0 || r == utf8.RuneError && size == 1 {
			return e
		}
		beyondASCII = beyondASCII || size > 1
	}
}
