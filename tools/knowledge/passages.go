package knowledge

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

const maxTextBytes = 64 << 20

// passages yields a text file as records that are short enough to be shown whole.
func (file source) passages(yield func(Record, error) bool) {
	sections, err := file.sections()
	if err != nil {
		yield(Record{}, unfitError{reasonUnreadable, err})
		return
	}
	title, count := strings.TrimSuffix(path.Base(file.name), path.Ext(file.name)), 0
	for _, s := range sections {
		for _, passage := range pack(s.paragraphs) {
			count++
			if !yield(Record{fmt.Sprintf("%s#%d", file.name, count), "text", cmp.Or(s.title, title), passage}, nil) {
				return
			}
		}
	}
	if count == 0 {
		yield(Record{}, unfitError{reasonEmpty, fmt.Errorf("%s has no text: check the path", file.given)})
	}
}

func (file source) sections() ([]section, error) {
	data, err := file.encoding.Read(file.path, maxTextBytes)
	if errors.Is(err, textfile.ErrTooLong) {
		err = fmt.Errorf("%w: split it", err)
	}
	if err != nil {
		return nil, err
	}
	if file.isPage {
		sections, err := splitHTML(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w: save the page as text", file.given, err)
		}
		return sections, nil
	}
	text := uncoloured(string(data))
	if file.isMarkdown() || strings.EqualFold(path.Ext(file.name), ".txt") {
		return splitMarkdown(text), nil
	}
	// In other text, such as code, a line that starts with # is no heading.
	return []section{{paragraphs: strings.Split(text, "\n\n")}}, nil
}

// pack joins short paragraphs and cuts long ones, into passages of up to [shownChars].
func pack(paragraphs []string) []string {
	var passages []string
	var open []rune
	for _, paragraph := range paragraphs {
		text := []rune(oneLine(paragraph))
		if len(text) == 0 {
			continue
		}
		// A long paragraph is cut anyway, so it takes along a short one that may be its title.
		fits, leadsIn := len(open)+1+len(text) <= shownChars, len(text) > shownChars && len(open) < shownChars/4
		switch {
		case len(open) == 0:
			open = text
		case fits || leadsIn:
			open = append(append(open, '\n'), text...)
		default:
			passages = append(passages, string(open))
			open = text
		}
		for len(open) > shownChars {
			end := cutPoint(open)
			passages = append(passages, strings.TrimSpace(string(open[:end])))
			open = open[end:]
		}
	}
	if len(open) > 0 {
		passages = append(passages, string(open))
	}
	return passages
}

// cutPoint says where a long text's first passage ends: after a sentence if it can, else after a word.
func cutPoint(text []rune) int {
	afterWord := 0
	for end := shownChars; end > shownChars/3; end-- {
		last := text[end-1]
		if last == ' ' && unicode.Is(unicode.Sentence_Terminal, text[end-2]) || strings.ContainsRune("。！？", last) {
			return end
		}
		if afterWord == 0 && (last == ' ' || last == '，' || last == '、') {
			afterWord = end
		}
	}
	return cmp.Or(afterWord, shownChars)
}
