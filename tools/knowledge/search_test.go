package knowledge

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestTextIsFoundHoweverItIsTyped(t *testing.T) {
	t.Parallel()
	queries := map[string][]string{
		"Ménière's disease": {"meniere", "MÉNIÈRE", "Me\u0301nie\u0300re", "diseases"},
		"Sjogren therapies": {"Sjögren", "therapy"},
		"Straße in Łódź":    {"strasse", "lodz"},
		"Tylenol™ ﬁbrosis":  {"tylenol", "fibrosis", "ＴＹＬＥＮＯＬ", "fib\u00adrosis"},
		"Ποδάγρα подагра":   {"ΠΟΔΑΓΡΑ", "Подагра"},
		"النِّقْرِس":        {"النقرس"},
		"गठिया रोग":         {"गठिया"},
		"痛风是一种关节炎，需要MRI检查":  {"痛", "关节", "关节炎", "什么是痛风？", "mri"},
		"インフルエンザのデータ":       {"エンザ", "ﾃﾞｰﾀ", "ザ"},
		"통풍은 관절염이다":         {"통풍", "관절염", "풍"},
		"โรคเกาต์เป็นข้ออักเสบ": {"เกาต์", "ข้อ", "ส"},
	}
	fx := newFixture(t)
	var texts []string
	for text := range queries {
		texts = append(texts, text)
	}
	fx.mustAdd(fx.write("a.jsonl", jsonl(texts...)))
	for text, queries := range queries {
		for _, query := range queries {
			assert.Equal(t, []string{text}, fx.answers(query), query)
		}
	}
	assert.Empty(t, fx.answers("ルイ กิน गीत"), "letters that other words have too")
}

func TestNoQueryIsSearchSyntax(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.jsonl", jsonl("gout", "flu", "not near")))
	assert.Equal(t, []string{"gout"}, fx.answers(`what's "gout" (acute) - AND why?`))
	assert.ElementsMatch(t, []string{"gout", "flu", "not near"}, fx.answers("gout NOT flu"))
	assert.Equal(t, []string{"not near"}, fx.answers("NEAR"))
	for _, query := range []string{"", " ", `"`, "*", "gou*", "?!", "\x00\xff"} {
		assert.Empty(t, fx.hits(query), query)
	}

	syntax := rapid.SampledFrom([]string{`"`, "'", "(", ")", "*", "^", "-", "+", ":", "{", "}", ",", `\`, "\x00", "\xff", " AND ", " OR ", " NOT ", "NEAR(", "terms:"})
	noise := rapid.Map(rapid.SliceOfN(rapid.OneOf(syntax, rapid.StringN(0, 4, -1)), 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	seeded.Check(t, func(t *rapid.T) {
		assert.Contains(t, fx.answers(noise.Draw(t, "before")+" gout "+noise.Draw(t, "after")), "gout")
	})
}

func TestQueriesAndHitsAreBounded(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.jsonl", jsonl("gout", "flu")))
	assert.Equal(t, []string{"gout"}, fx.answers(strings.Repeat("gout ", 1<<18)+"flu"))
	many := []string{"gout"}
	for i := range maxQueryTerms {
		many = append(many, fmt.Sprint("w", i))
	}
	assert.Equal(t, []string{"gout"}, fx.answers(strings.Join(many, " ")+" flu"))
	for _, k := range []int{-1, 0, MaxHits + 1} {
		_, err := fx.Search(t.Context(), Default, "gout", k)
		assert.ErrorContains(t, err, "ask for 1 to 50")
	}
}

// The base is large enough for the common words to be over the budgets.
func TestBestRecordComesFirstAmongManyThatMatch(t *testing.T) {
	t.Parallel()
	forms := []string{"What is %s?", "What are the treatments for %s?", "What is the outlook for %s?", "Who is at risk for %s?"}
	var text strings.Builder
	text.WriteString("question,answer\n")
	const count = 1200
	questionOf := func(i int) string { return fmt.Sprintf(forms[i%4], fmt.Sprintf("a%d b%d syndrome", i/4%20, i/80)) }
	for i := range count {
		fmt.Fprintf(&text, "%s,%s is what the c%d does for people at risk\n", questionOf(i), strings.Repeat(fmt.Sprint(" a", i/4%20), i%7), i)
	}
	text.WriteString("Is it sore?,Uric acid crystals build up in a joint\nWhat is acid?,Sour\n")
	fx := newFixture(t)
	fx.mustAdd(fx.write("a.csv", text.String()))

	first := func(query string) Hit {
		hits, err := fx.Search(t.Context(), Default, query, 3)
		require.NoError(t, err)
		require.NotEmpty(t, hits, query)
		return hits[0]
	}
	for i := 0; i < count; i += 61 {
		assert.Equal(t, questionOf(i), first(questionOf(i)).Question)
		assert.Equal(t, questionOf(i), first(fmt.Sprintf("what does the c%d do", i)).Question)
	}
	assert.Equal(t, "Is it sore?", first("uric acid crystals").Question, "an answer with every word beats a question with one")
	assert.Len(t, fx.hits("syndrome"), MaxHits, "a word that every record has")
}

func TestFormatGivesThreeLinesAHit(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "[Retrieved] No relevant documents found.", Format(nil))
	assert.Equal(t,
		"[Retrieved 1] id=a b qtype=c\nQuestion: What is it?\nAnswer: one two three four\n\n"+
			"[Retrieved 2] id=2 qtype=\nQuestion: \nAnswer: "+strings.Repeat("é痛", 250)+
			"… [truncated: 100 more characters; search again with whole=True to read them]",
		Format([]Hit{
			{Record: Record{"a\nb", "c\n", "What\r\nis it?", "one\n\ntwo\u2028three\u0085\x1bfour"}},
			{Record: Record{ID: "2", Answer: strings.Repeat("é痛", 300)}},
		}))
}
