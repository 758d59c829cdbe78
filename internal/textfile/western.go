package textfile

import (
	"bytes"
	"errors"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// UTF8 returns text that is UTF-8 as it is, and converts Windows-1252, which Excel saves in Western
// countries. It refuses damaged UTF-8 and the code pages of other scripts. Nothing tells the other
// Latin code pages from Windows-1252 for sure, so some of their letters may be misread.
func UTF8(text []byte) ([]byte, error) {
	if utf8.Valid(text) {
		return text, nil
	}
	if !isWestern(text) {
		return nil, errors.New("its text is not UTF-8: save the file as UTF-8")
	}
	return charmap.Windows1252.NewDecoder().Bytes(text)
}

// foreign bytes are undefined or all but unused in Windows-1252, and common in Shift JIS, Mac Roman
// or the code pages of Central Europe.
var foreign = []byte{0x81, 0x83, 0x88, 0x8d, 0x8e, 0x8f, 0x90, 0x9d, 0x9f, 0xb9}

// isWestern looks at each run of bytes that are not ASCII. In Western text these are signs, or a
// letter or two within a word. In other scripts they are whole words.
func isWestern(text []byte) bool {
	for start := 0; start < len(text); start++ {
		end, letters := start, 0
		for ; end < len(text) && text[end] >= utf8.RuneSelf; end++ {
			if slices.Contains(foreign, text[end]) {
				return false
			}
			if text[end] >= 0xc0 {
				letters++
			}
		}
		if end == start {
			continue
		}
		inWord := isLetter(text, start-1) || isLetter(text, end)
		someUTF8 := len(bytes.ToValidUTF8(text[start:end], nil)) > 0
		if someUTF8 || letters > 3 || letters > 0 && end-start > 1 && !inWord {
			return false
		}
		start = end
	}
	return true
}

func isLetter(text []byte, i int) bool {
	return 0 <= i && i < len(text) && 'a' <= text[i]|0x20 && text[i]|0x20 <= 'z'
}
