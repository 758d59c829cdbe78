package e2e_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// each is the command line of a batch with one prompt.
func (u *chainUser) each(prompt, rows string, flags ...string) []string {
	u.t.Helper()
	chain := u.save("each.yaml", `{name: c, tasks: [{template: {name: t, user_prompt_default: "`+prompt+`"}}]}`)
	return append([]string{"chain", "run", chain, "--id", u.session, "--fresh", "--each", rows}, flags...)
}

func outputsOf(t *testing.T, lines string) (outputs []any) {
	t.Helper()
	for line := range strings.Lines(lines) {
		outputs = append(outputs, parse[object](t, line)["output"])
	}
	return outputs
}

func TestRowsInACodePageAreReadOnlyWithItsName(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	rows := u.save("rows.csv", "First Name\r\nAna\r\n\"\"\r\nDvo\xf8\xe1k\r\n")
	assert.Regexp(t, "rows.csv: line 4 is not UTF-8: .*--encoding", u.expect(2, u.each("né {First Name}.", rows)...).Stderr)
	assert.Contains(t, u.expect(2, u.each("{{First Name}}", rows, "--encoding", "cp1250")...).Stderr, "use no column")
	assert.Empty(t, u.asked())

	run := u.expect(0, u.each("né {First Name}.", rows, "--encoding", "windows-1250")...)
	assert.Equal(t, []any{"NÉ ANA.", "NÉ .", "NÉ DVOŘÁK."}, outputsOf(t, run.Stdout))
}

func TestANullIsEmptyAndAMissingKeyFailsItsRow(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	rows := u.save("rows.jsonl", `{"n": 1}`+"\n"+`{"First Name": "a", "n": NaN}`+"\n"+`{"First Name": null}`)
	run := u.expect(1, u.each("<{First Name}>", rows)...)
	assert.Equal(t, []any{nil, "<A>", "<>"}, outputsOf(t, run.Stdout))
	assert.Contains(t, run.Stdout, "the row has no value for {First Name}")
}

func TestABatchReadsTheSheetThatIsNamed(t *testing.T) {
	t.Parallel()
	u, book := newChainUser(t), excelize.NewFile()
	for _, sheet := range []string{"May", "June"} {
		_, err := book.NewSheet(sheet)
		require.NoError(t, err)
		require.NoError(t, book.SetSheetCol(sheet, "A1", &[]string{"text", "in " + sheet}))
	}
	rows := filepath.Join(u.dir, "rows.xlsx")
	require.NoError(t, book.SaveAs(rows))
	assert.Contains(t, u.expect(2, u.each("{text}", rows)...).Stderr, "pick one with --sheet")
	assert.Equal(t, []any{"IN JUNE"}, outputsOf(t, u.expect(0, u.each("{text}", rows, "--sheet", "June")...).Stdout))
}

func TestAPromptInACodePageIsReadOnlyWithItsName(t *testing.T) {
	t.Parallel()
	u := newUser(t, says("read"), ends)
	const saved = "\x93caf\xe9\x94"
	for _, refused := range [][]string{{"run", "-"}, {"run", saved}, {"run", "--system", saved, "hi"}, {"chat"}, {"wake", u.session, "-"}, {"react", "-"}} {
		run := u.pipe("so "+saved, refused...)
		assert.Equal(t, 2, run.Code, refused)
		assert.Regexp(t, "line 1 is not UTF-8: .*--encoding", run.Stderr, refused)
	}
	run := u.pipe(saved, "run", "--session", u.session, "-", "--encoding", "windows-1252")
	require.Zero(t, run.Code, run.Stderr)
	assert.Equal(t, []any{"“café”"}, u.show().values("user_message", "text"))
}

func TestAPromptFolderIsReadInEachRunsOwnEncoding(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply { return modeltest.Text(r.Last().Content) })
	u := &chainUser{user: user{t, testenv.NewEnv(t).With("DORMOUSE_MODEL=openai/any", "OPENAI_BASE_URL="+model.URL), "id"}, dir: t.TempDir()}
	u.save("ask.txt", "\xe8")
	config := u.save("config.yaml", fmt.Sprintf("prompts: {folder: %q}", u.dir))
	run := []string{"chain", "run", u.save("c.yaml", "{name: c, tasks: [{template: {name: t, user_prompt_id: ask}}]}"), "--config", config}
	assert.Equal(t, "č\n", u.expect(0, append(run, "--encoding", "windows-1250")...).Stdout) // This one starts the engine.
	assert.Equal(t, "è\n", u.expect(0, append(run, "--encoding", "windows-1252")...).Stdout)
	assert.Regexp(t, "line 1 is not UTF-8: .*--encoding", u.expect(2, run...).Stderr)
}

func TestAResultSchemaMayBeYAMLAndMustSpellItsKeywords(t *testing.T) {
	t.Parallel()
	files := newChainUser(t)
	u := newUser(t, modeltest.Code(`await runtime.finish({"code": "007", "note": None})`))
	miscased := files.save("bad.json", `{"type": "object", "Required": ["code"]}`)
	assert.Contains(t, u.expect(2, "run", "--result-schema", miscased, "go").Stderr, `"Required" (write "required")`)

	schema := files.save("schema.yaml", "properties:\n  code: {enum: [007]}\n  note: {type: string, nullable: true, title: caf\xe9}\n")
	run := u.expect(0, "run", "--session", u.session, "--json", "--result-schema", schema, "--encoding", "cp1252", "go")
	assert.Equal(t, map[string]any{"code": "007", "note": nil}, parse[object](t, run.Stdout)["output"])
}
