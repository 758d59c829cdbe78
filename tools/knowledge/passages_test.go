package knowledge

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestMarkdownIsSplitAtHeadings(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name, text string
		want       []string
	}{
		{"nested", "intro\n# Gout\n## Cause ##\nacid\n\nurate\n## C#\nrest\n# Flu\nvirus",
			[]string{"notes: intro", "Gout > Cause: acid\nurate", "Gout > C#: rest", "Flu: virus"}},
		{"underlined", "Gout\n====\nhurts\n\nCause\n-----\nacid\n\n---\nmore", []string{"Gout: hurts", "Gout > Cause: acid\nmore"}},
		{"code", "# Run\n````sh\n# comment\n```\n````\n#hashtag", []string{"Run: ````sh # comment ``` ````\n#hashtag"}},
		{"front matter", "---\ntitle: \"Gout\"\ndraft: true\n---\nhurts\n# Gout\n## Cause\nacid", []string{"Gout: hurts", "Gout > Cause: acid"}},
		{"bare headings", "# Gout\n# Flu", []string{"Gout: Gout", "Flu: Flu"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var got []string
			for record, err := range (source{path: newFixture(t).write("notes.md", tt.text), name: "notes.md"}).records() {
				assert.NoError(t, err)
				got = append(got, record.Question+": "+record.Answer)
			}
			assert.Equal(t, tt.want, got)
		})
	}
}

func TestLongParagraphIsCutAfterASentence(t *testing.T) {
	t.Parallel()
	for _, sentence := range []string{"It takes 2.5 mg to work. ", "痛风是一种关节炎，很疼。"} {
		passages := pack([]string{strings.Repeat(sentence, 99)})
		assert.Greater(t, len(passages), 1)
		for _, passage := range passages {
			assert.Empty(t, strings.TrimSpace(strings.ReplaceAll(passage+" ", sentence, "")))
		}
	}
}

func TestPassagesAreShownWholeAndLoseNothing(t *testing.T) {
	t.Parallel()
	piece := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"a", "é ", "Go. ", "痛", "。", "\n", " "}).Draw(t, "text"), rapid.IntRange(0, 600).Draw(t, "times"))
	})
	paragraph := rapid.Map(rapid.SliceOfN(piece, 0, 4), func(pieces []string) string { return strings.Join(pieces, "") })
	bare := func(texts []string) string { return strings.Join(strings.Fields(strings.Join(texts, "")), "") }
	seeded.Check(t, func(t *rapid.T) {
		paragraphs := rapid.SliceOfN(paragraph, 0, 5).Draw(t, "paragraphs")
		passages := pack(paragraphs)
		assert.Equal(t, bare(paragraphs), bare(passages))
		for _, passage := range passages {
			assert.NotEmpty(t, strings.TrimSpace(passage))
			assert.LessOrEqual(t, utf8.RuneCountInString(passage), shownChars)
		}
	})
}
