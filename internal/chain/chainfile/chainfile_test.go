package chainfile_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readChain(t *testing.T, name, text string) api.Chain {
	t.Helper()
	chain, err := chainfile.ReadChain(write(t, name, text), textfile.UTF8)
	require.NoError(t, err)
	return chain
}

func TestEveryWayOfWritingAChainReadsTheSame(t *testing.T) {
	const (
		asYAML = "tasks:\n- template_name: a/🐭\n  result_schema: {z: 1, a: <}\n"
		asJSON = `{"tasks": [{"template_name": "a\/\ud83d\udc2d", "result_schema": {"z": 1, "a": "<"}}]}`
	)
	want := api.Chain{Name: "digest", Tasks: []api.Task{{TemplateName: "a/🐭", ResultSchema: []byte(`{"z":1,"a":"<"}`)}}}
	for text, name := range map[string]string{
		asYAML:                             "digest.yaml",
		"---\n" + asYAML + "---\n":         "digest.yml",
		"```yaml\n" + asYAML + "```\n":     "digest",
		asJSON:                             "digest.yaml",
		"// Mine\n" + asJSON[:85] + ",\n}": "digest.JSON",
		"\ufeff" + strings.ReplaceAll(asYAML, "\n", "\r\n"): "digest.yaml",
	} {
		assert.Equal(t, want, readChain(t, name, text), text)
	}
}

func TestTextKeepsItsSpelling(t *testing.T) {
	for _, text := range []string{"no", "on", "True", "1.10", "007", "0x1F", "1_000", "1e3", "2024-01-01", "12:30", ".inf", "+1", "123456789012345678901234567890"} {
		chain := readChain(t, "c.yaml", strings.ReplaceAll(`
name: TEXT
tasks:
- needs: [TEXT]
  template: {name: TEXT, model: TEXT, user_prompt_default: TEXT, options: {stop: [TEXT]}}
  result_schema: {type: string, description: TEXT, enum: [TEXT]}`, "TEXT", text))
		task := chain.Tasks[0]
		for _, got := range []string{chain.Name, task.Needs[0], task.Template.Model, task.Template.UserPromptDefault, task.Template.Options.Stop[0]} {
			assert.Equal(t, text, got)
		}
		assert.JSONEq(t, fmt.Sprintf(`{"type":"string","description":%q,"enum":[%[1]q]}`, text), string(task.ResultSchema))

		vars, err := chainfile.ReadVars(write(t, "v.yaml", "priority: "+text), textfile.UTF8)
		require.NoError(t, err)
		assert.Equal(t, api.Vars{"priority": text}, vars)
	}
}

func TestValuesInASchemaMeanWhatYAMLSays(t *testing.T) {
	task := readChain(t, "c.yaml", `
tasks:
- priority: +2
  template: {name: t, user_prompt_default: p, options: {temperature: .5}}
  result_schema:
    additionalProperties: False
    properties:
      type: {type: [number, null], minimum: .5, enum: [1.10, ~]}
      title: {maxLength: 1_000}`).Tasks[0]
	want := `{"additionalProperties":false,"properties":{"type":{"type":["number","null"],"minimum":0.5,"enum":[1.10,null]},"title":{"maxLength":1000}}}`
	assert.Equal(t, json.RawMessage(want), task.ResultSchema) //nolint:testifylint // The order of keys matters.
	assert.Equal(t, new(2), task.Priority)
	assert.Equal(t, new(0.5), task.Template.Options.Temperature)
}

func TestAnchorsMergesAndBlocksWork(t *testing.T) {
	chain := readChain(t, "c.yaml", `
x-local: &local {strategy: ollama, model: small, description: local}
.other: &other {model: large, system_prompt_default: 1.10}
tasks:
- template: &first
    description: own
    <<: [*local, *other]
    name: a
    user_prompt_default: |
      {"a": no} # kept
        007
- template: {<<: *first, name: b}`)
	want := api.Template{
		Name: "a", Description: "own", Strategy: "ollama", Model: "small",
		SystemPromptDefault: "1.10", UserPromptDefault: "{\"a\": no} # kept\n  007\n",
	}
	assert.Equal(t, want, *chain.Tasks[0].Template)
	want.Name = "b"
	assert.Equal(t, want, *chain.Tasks[1].Template)
}

// bomb has ten levels, each of which repeats the one above ten times.
func bomb(level string) string {
	var text strings.Builder
	text.WriteString("a0: &a0 {k: v}\n")
	for i := 1; i <= 10; i++ {
		fmt.Fprintf(&text, "a%d: &a%[1]d "+level+"\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text.String()
}

func TestABadChainFileSaysWhereAndWhat(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"c.yaml", "# nothing\n", "it is empty"},
		{"c.yaml", "name: a\ntasks: []\nname: b", `line 3: the key "name" is there twice`},
		{"c.json", "\n{\"tasks\": [{\"id\": 1,\n\"\\u0069d\": 2}]}", `line 3: the key "id" is there twice`},
		{"c.json", "{\n\"name\": digest}", "line 2: invalid character 'd'"},
		{"c.json", `{"name": "a"`, "cut short"},
		{"c.yaml", "name: a\ndescription: b: c", `line 2: .*put quotes around text that holds ": "`},
		{"c.yaml", "tasks:\n\t- a", "not with a tab as on line 2"},
		{"c.yaml", "name:\u00a0a\ntasks: []", "no-break space on line 1"},
		{"c.yaml", "name: a\ndescription: \x1b[1mb", "line 2: control characters .*delete that character"},
		{"c.yaml", "description: {text}", "description: .*put quotes around text that starts with a brace"},
		{"c.yaml", "description: {{text}}", "line 1: a key must be text"},
		{"c.yaml", "description: !include a.txt", "line 1: a tag such as !include"},
		{"c.yaml", "tasks: [{templat: a}]", `tasks: item 1: unknown key "templat"`},
		{"c.yaml", "tasks: [{id: a}]", "task a: it has no template"},
		{"c.yaml", "user_prompt_default: hi", "it holds templates, not a chain"},
		{"c.yaml", "- userPromptId: hi", "it holds templates, not a chain"},
		{"c.yaml", "- template_name: a", `under the key "tasks"`},
		{"c.yaml", "name: a\n---\nname: b", "it holds 2 documents"},
		{"c.yaml", "<<: text", "line 1: << merges keys and values"},
		{"c.yaml", "a: &a [*a]", "within its own anchor"},
		{"c.yaml", "a: &a {b: {<<: *a}}", "within its own anchor"},
		{"c.yaml", "a: &a {<<: *a}", "within its own anchor"},
		{"c.yaml", bomb("[%s]"), "aliases repeat this past the limit"},
		{"c.yaml", bomb("{<<: [%s]}"), "aliases repeat this past the limit"},
	} {
		_, err := chainfile.ReadChain(write(t, c.name, c.text), textfile.UTF8)
		require.Error(t, err, c.text)
		assert.Regexp(t, c.name+": .*"+c.want, err.Error())
	}
}

func TestTemplatesComeAloneInAListOrAsDocuments(t *testing.T) {
	const a, b = "{name: a, user_prompt_id: p}", "{name: b, user_prompt_id: p}"
	both := []api.Template{{Name: "a", UserPromptID: "p"}, {Name: "b", UserPromptID: "p"}}
	for text, want := range map[string][]api.Template{
		"user_prompt_id: p": both[:1], "- " + a + "\n- " + b: both, a + "\n---\n" + b: both,
	} {
		templates, err := chainfile.ReadTemplates(write(t, "a.yaml", text), textfile.UTF8)
		require.NoError(t, err)
		assert.Equal(t, want, templates)
	}
	for text, want := range map[string]string{
		"tasks: []": "it is a chain, not a template", "[]": "its list is empty", "name: a": "it has no prompt",
		a + "\n---\n" + a: `two templates are named "a"`, a + "\n---\nuser_prompt_id: p": "template 2: name",
	} {
		_, err := chainfile.ReadTemplates(write(t, "a.yaml", text), textfile.UTF8)
		assert.ErrorContains(t, err, "a.yaml: "+want)
	}
}

func TestAFileIsOneVariable(t *testing.T) {
	text, err := chainfile.ReadVar(write(t, "a.txt", " caf\xe9: {text}\r\n\r\nC:\\new\r\n"), "windows-1252")
	require.NoError(t, err)
	assert.Equal(t, " café: {text}\n\nC:\\new", text)
	_, err = chainfile.ReadVar(write(t, "a.pdf", "%PDF-1.7"), textfile.UTF8)
	assert.ErrorContains(t, err, "a.pdf: it is a PDF")
}

func TestAnObjectIsASetOfVariables(t *testing.T) {
	vars, err := chainfile.ReadVars(write(t, "v.yaml", "x-a: text\nlist: [1, {z: b, a: true}]\nnone:"), textfile.UTF8)
	require.NoError(t, err)
	assert.Equal(t, api.Vars{"x-a": "text", "list": `[1,{"z":"b","a":true}]`}, vars)
	for text, want := range map[string]string{"- a": "want names and values", "a: 1\n---\na: 2": "--each"} {
		_, err := chainfile.ReadVars(write(t, "v.yaml", text), textfile.UTF8)
		assert.ErrorContains(t, err, want)
	}
}

func TestARowIsASetOfVariables(t *testing.T) {
	vars, err := chainfile.RowVars(records.Record{JSON: []byte(`{"Full Text":"a","n":1.10,"none":null}`)})
	require.NoError(t, err)
	assert.Equal(t, api.Vars{"Full Text": "a", "n": "1.10", "none": ""}, vars)
	_, err = chainfile.RowVars(records.Record{Line: 7, JSON: []byte(`{"a":1,"a":2}`)})
	assert.ErrorContains(t, err, `line 7: the key "a" is there twice`)
	_, err = chainfile.RowVars(records.Record{Err: assert.AnError})
	assert.Equal(t, assert.AnError, err)
}

func savePicture(t *testing.T, path string) string {
	t.Helper()
	var data bytes.Buffer
	require.NoError(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, 8, 8))))
	require.NoError(t, os.WriteFile(path, data.Bytes(), 0o600))
	return path
}

func TestAssignmentsBeatFilesAndMayNameFiles(t *testing.T) {
	text, picture := write(t, "a.txt", "filed\n"), savePicture(t, filepath.Join(t.TempDir(), "no-extension"))
	v := chainfile.Variables{
		Files:       []string{write(t, "v.yaml", "a: beaten\nb: kept")},
		Assignments: []string{" a =x=y", "c=@@at", "d=@" + text, "e=@" + picture},
	}
	vars, attachments, err := v.Read(textfile.UTF8)
	require.NoError(t, err)
	require.Len(t, attachments, 1)
	assert.Equal(t, api.Vars{"a": "x=y", "b": "kept", "c": "@at", "d": "filed", "e": attachment.Variable(attachments[0])}, vars)
	assert.Equal(t, []string{v.Files[0], text, picture}, v.Inputs())
}

func TestARowAttachesOnlyFilesUnderItsFolderAndFailsAlone(t *testing.T) {
	path := write(t, "rows.csv", "ID,scan\n1,@in.png\n2,@../out.png\n3,@@in.png\n4,@ana see a.pdf\n5,@bob see b.pdf\n")
	savePicture(t, filepath.Join(filepath.Dir(path), "in.png"))
	savePicture(t, filepath.Join(filepath.Dir(path), "..", "out.png"))
	warnings := 0
	file, err := chainfile.OpenRows(path, records.Options{}, func(string, ...any) { warnings++ })
	require.NoError(t, err)
	defer file.Close()
	var rows []chainfile.Row
	for row, err := range file.All() {
		require.NoError(t, err)
		rows = append(rows, row)
	}

	require.Len(t, rows, 5)
	assert.Len(t, rows[0].Attachments, 1)
	assert.JSONEq(t, `"1"`, string(rows[0].Label))
	assert.Contains(t, rows[1].Unreadable, `there is no file "../out.png"`)
	assert.Equal(t, "@in.png", rows[2].Vars["scan"])
	assert.Equal(t, "@ana see a.pdf", rows[3].Vars["scan"])
	assert.Equal(t, 1, warnings)
}
