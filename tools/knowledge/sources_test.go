package knowledge

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"
)

func TestColumnsAreKnownByTheirUsualNames(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"Questions,Answers", "Q,A", "QUESTION:, Answer(s)", "question_text,answer_text", "Query,Response"} {
		fx := newFixture(t)
		fx.mustAdd(fx.write("faq.csv", header+"\nWhat is gout?,Arthritis\n"))
		assert.Equal(t, Record{ID: "faq.csv#1", Question: "What is gout?", Answer: "Arthritis"}, fx.hits("gout")[0].Record, header)
	}
}

func TestAPageIsReadAsItsText(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.mustAdd(fx.write("page.html", `<!DOCTYPE html><html><head><title>Clinic</title><style>p { color: red }</style>
		<script>var secret = "<p>tracker</p>"</script></head><body><!-- draft -->
		<h1>Gout <em>care</em></h1><p class="lead">G<b>out</b> &amp; rest<br>help.</p><ul><li>Ice</li><li hidden>Water</li></ul>
		<h2>Doses</h2><table><tr><th>Drug<th>mg<tr><td>Colchicine<td>0.5</table>`))
	assert.Equal(t, Record{"page.html#1", "text", "Clinic > Gout care", "Gout & rest help.\nIce\nWater"}, fx.hits("rest")[0].Record)
	assert.Equal(t, Record{"page.html#2", "text", "Clinic > Gout care > Doses", "Drug | mg\nColchicine | 0.5"}, fx.hits("colchicine")[0].Record)
	assert.Empty(t, fx.hits("color secret tracker draft lead class html"))
}

func TestTextInACodePageIsNeverGuessedAt(t *testing.T) {
	t.Parallel()
	fx := newFixture(t)
	fx.write("docs/declared.htm", `<meta http-equiv="Content-Type" content="text/html; charset=windows-1251"><p>gout `+"\xe4\xe0")
	fx.write("docs/unicode.md", "gout łódź")
	fx.write("docs/undeclared", "<html>\n<p>gout \xb3\xb9ka")
	fx.write("docs/rows.csv", "answer\ngout Dvo\xf8\xe1k")
	_, err := fx.Add(t.Context(), Default, fx.folder)
	require.ErrorIs(t, err, ErrBadInput)
	assert.Regexp(t, "rows.csv: line 2 is not UTF-8: .*--encoding", err)

	fx.Encoding = "windows-1250"
	fx.mustAdd(fx.folder)
	assert.ElementsMatch(t, []string{"gout да", "gout łódź", "gout łąka", "gout Dvořák"}, fx.answers("gout"))
}

func TestEachSheetWithAnswersIsRead(t *testing.T) {
	t.Parallel()
	fx, book := newFixture(t), excelize.NewFile()
	for sheet, rows := range map[string][2][]string{
		"Sheet1": {{"Question", "Answer"}, {"gout", "rest"}},
		"Prices": {{"item", "price"}, {"gout pills", "5"}},
		"More":   {{"Answers", "Questions"}, {"ice", "acute gout"}},
	} {
		_, err := book.NewSheet(sheet)
		require.NoError(t, err)
		require.NoError(t, book.SetSheetRow(sheet, "A1", &rows[0]))
		require.NoError(t, book.SetSheetRow(sheet, "A2", &rows[1]))
	}
	path := filepath.Join(fx.folder, "faq.xlsx")
	require.NoError(t, book.SaveAs(path))
	assert.Equal(t, []Skip{{path + `, sheet "Prices"`, reasonNoAnswers}}, fx.mustAdd(path).Skipped)
	assert.ElementsMatch(t, []string{"rest", "ice"}, fx.answers("gout"))
	assert.Equal(t, 1, fx.mustAdd(path).Unchanged)
}
