package knowledge

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

const (
	// A query is cut at maxQueryBytes, and then at maxQueryTerms different terms.
	maxQueryBytes = 16 << 10
	maxQueryTerms = 256
	// maxTermBytes tells words apart well enough, and keeps encoded data out of the index.
	maxTermBytes = 96
)

// unspaced are the scripts that do not set words apart, or that join particles to them. Their terms
// are each character and each pair, so that any substring is found.
var unspaced = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
	unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.Tibetan,
}

// splitTerms returns the terms of a record's text. They have only letters, digits and marks, so none
// can be search syntax. FTS5's own tokenizers would not do: one cannot split Chinese, and the other
// cannot find fewer than three characters.
func splitTerms(text string) []string { return split(text, false) }

// queryTerms returns the different terms of a query, in order.
func queryTerms(query string) []string {
	var terms []string
	seen := map[string]bool{}
	for _, term := range split(query[:min(len(query), maxQueryBytes)], true) {
		if !seen[term] && len(terms) < maxQueryTerms {
			seen[term] = true
			terms = append(terms, term)
		}
	}
	return terms
}

func split(text string, isQuery bool) []string {
	text = fold(text)
	terms := make([]string, 0, len(text)/5)
	start, current := 0, gap
	for i, r := range text + " " {
		next := classOf(r)
		if next == current {
			continue
		}
		switch current {
		case spacedWord:
			terms = append(terms, singular(clip(text[start:i])))
		case unspacedRun:
			terms = appendGrams(terms, []rune(text[start:i]), isQuery)
		}
		start, current = i, next
	}
	return terms
}

type class int

const (
	gap class = iota
	spacedWord
	unspacedRun
)

// classOf is for text that has been folded.
func classOf(r rune) class {
	switch {
	case 'a' <= r && r <= 'z' || '0' <= r && r <= '9':
		return spacedWord
	case r < utf8.RuneSelf || !unicode.In(r, unicode.L, unicode.N, unicode.M):
		return gap
	case r == 'ー' || unicode.In(r, unspaced...):
		return unspacedRun
	}
	return spacedWord
}

func appendGrams(terms []string, run []rune, isQuery bool) []string {
	for i, r := range run {
		// A Chinese character means something alone. A letter from within a word would match anything.
		if !isQuery || len(run) == 1 || unicode.Is(unicode.Han, r) {
			terms = append(terms, string(r))
		}
		if i > 0 {
			terms = append(terms, string(run[i-1:i+1]))
		}
	}
	return terms
}

func clip(word string) string {
	if len(word) <= maxTermBytes {
		return word
	}
	return strings.ToValidUTF8(word[:maxTermBytes], "")
}

// singular undoes the regular English plural. What it makes of other words does not matter, for it
// makes the same of a query's.
func singular(word string) string {
	stem, plural := strings.CutSuffix(word, "s")
	switch {
	case !plural || len(stem) < 3 || strings.HasSuffix(stem, "s") || strings.HasSuffix(stem, "u"):
		return word
	case len(stem) > 3 && strings.HasSuffix(stem, "ie"):
		return stem[:len(stem)-2] + "y"
	}
	return stem
}

// plainLetters are those that Unicode does not take apart into a letter and an accent.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ð", "d", "ħ", "h", "ı", "i", "æ", "ae", "œ", "oe")

// fold removes letter case, accents, and forms such as ligatures and full width.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	// "™" would become letters, and join the word before it.
	text = norm.NFKD.String(strings.ReplaceAll(text, "™", " "))
	text = strings.Map(func(r rune) rune {
		if isOptional(r) {
			return -1
		}
		return r
	}, text)
	return plainLetters.Replace(norm.NFC.String(cases.Fold().String(text)))
}

// isOptional reports whether a word is the same without r: an accent, a Hebrew or Arabic vowel
// point, or something unseen such as a soft hyphen. The marks of Indic scripts are not.
func isOptional(r rune) bool {
	const zeroWidthSpace, lastArabic = '\u200b', '\u06ff'
	if r < utf8.RuneSelf || r == zeroWidthSpace {
		return false
	}
	return r <= lastArabic && unicode.Is(unicode.Mn, r) || unicode.In(r, unicode.Cf, unicode.Variation_Selector)
}
