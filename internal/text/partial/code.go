// Package partial reads a cell that a model is still writing: its code, from the JSON of a call's arguments, and the
// literals that the code gives to local.send. The pieces may be cut anywhere, and nothing that has been read is ever
// taken back. The package runs no code, so it cannot know what a cell will really say.
package partial

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Code takes the string under "code" out of arguments that arrive in pieces. Its zero value is ready to use.
type Code struct {
	// rest is what has come and is not decoded yet.
	rest          string
	opened, ended bool
}

// Add takes the next piece of the arguments, and returns the code that it adds, in whole characters.
func (c *Code) Add(piece string) string {
	if c.ended {
		return ""
	}
	c.rest += piece
	if !c.opened {
		c.rest, c.opened = afterOpening(c.rest)
	}
	if !c.opened {
		return ""
	}
	n, ended := decodable(c.rest)
	var code string
	_ = json.Unmarshal([]byte(`"`+c.rest[:n]+`"`), &code) // Each character has been checked.
	c.rest, c.ended = c.rest[n:], ended
	return code
}

// Ended reports whether the code is whole, or the arguments have stopped being JSON.
func (c *Code) Ended() bool { return c.ended }

var stringAfterKey = regexp.MustCompile(`^\s*:\s*"`)

// afterOpening returns what follows the quote that opens the code, or all the arguments if that has yet to come.
func afterOpening(arguments string) (_ string, found bool) {
	decoder := json.NewDecoder(strings.NewReader(arguments))
	if brace, _ := decoder.Token(); brace != json.Delim('{') {
		return arguments, false
	}
	for {
		key, err := decoder.Token()
		if key == "code" {
			break
		}
		if err != nil || decoder.Decode(new(json.RawMessage)) != nil {
			return arguments, false
		}
	}
	value := arguments[decoder.InputOffset():]
	if opening := stringAfterKey.FindString(value); opening != "" {
		return value[len(opening):], true
	}
	return arguments, false
}

// decodable returns how much of a JSON string's inside is whole characters, and whether no more can follow them.
func decodable(text string) (n int, ended bool) {
	for n < len(text) {
		size := characterSize(text[n:])
		if size == 0 || n+size > len(text) {
			break
		}
		if c := text[n]; c == '"' || c < ' ' || c == '\\' && !json.Valid([]byte(`"`+text[n:n+size]+`"`)) {
			return n, true
		}
		n += size
	}
	return n, false
}

var highSurrogate, lowSurrogate = regexp.MustCompile(`^\\u[dD][89abAB]`), regexp.MustCompile(`^\\u[dD][c-fC-F]`)

// characterSize returns the length of a JSON string's first character as it is written, or 0 if it is too early to tell.
func characterSize(text string) int {
	const escape = len(`\u0000`)
	switch {
	case !utf8.FullRuneInString(text):
		return 0
	case text[0] != '\\':
		_, size := utf8.DecodeRuneInString(text)
		return size
	case !strings.HasPrefix(text, `\u`):
		return 2
	case len(text) < escape || !highSurrogate.MatchString(text):
		return escape
	}
	next := text[escape:]
	switch {
	case lowSurrogate.MatchString(next):
		return 2 * escape
	case slices.Contains([]string{"", `\`, `\u`, `\ud`, `\uD`}, next): // The other half may be on its way.
		return 0
	}
	return escape
}
