package records

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readAll returns each record as "LINE JSON" or as its error, and then any fatal error.
func readAll(t require.TestingT, path, text string, limit int) (all []string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := Open(path, Options{})
	require.NoError(t, err)
	defer file.Close()
	file.input.limit = limit
	for record, err := range file.All() {
		switch {
		case err != nil:
			all = append(all, "fatal "+strings.TrimPrefix(err.Error(), path+": "))
		case record.Err != nil:
			all = append(all, record.Err.Error())
		default:
			all = append(all, fmt.Sprintf("%d %s", record.Line, record.JSON))
		}
	}
	return all
}

type example struct {
	text string
	// want has the start of each line that readAll gives.
	want []string
}

func check(t *testing.T, file string, examples map[string]example) {
	t.Helper()
	for name, e := range examples {
		t.Run(name, func(t *testing.T) {
			got := readAll(t, filepath.Join(t.TempDir(), file), e.text, 100)
			for i := range min(len(got), len(e.want)) {
				if strings.HasPrefix(got[i], e.want[i]) {
					got[i] = e.want[i]
				}
			}
			assert.Equal(t, e.want, got)
		})
	}
}

var long = strings.Repeat("x", 101)

func TestJSONIsReadInEveryShape(t *testing.T) {
	check(t, "rows", map[string]example{
		"no rows":      {" \n\n", nil},
		"empty array":  {"[ ]\n", nil},
		"blank lines":  {"\n{\"z\": 1.10, \"a\": \"<\"}\r\n \n{}", []string{`2 {"z":1.10,"a":"<"}`, `4 {}`}},
		"one line":     {`{"a":1}{"a":2}, {"a":3}`, []string{`1 {"a":1}`, `1 {"a":2}`, `1 {"a":3}`}},
		"joined files": {"\ufeff[{}]\n\ufeff[{}]", []string{`1 {}`, `2 {}`}},
		"hanging":      {"{\"a\": 1,\n \"b\": 2\n}\n{}", []string{`1 {"a":1,"b":2}`, `4 {}`}},
		"from Python":  {`{"a": NaN, "b": [-Infinity], "NaN": "NaN"}`, []string{`1 {"a":null,"b":["-Infinity"],"NaN":"NaN"}`}},
		"by hand":      {"```json\n// note\n{\"a\": 1,} // one\n{\"a\": \"café\"}\n```", []string{`3 {"a":1}`, `4 {"a":"café"}`}},
	})
}

func TestABadJSONRowCostsNoOther(t *testing.T) {
	examples := map[string]example{
		"pretty, cut":   {"{\n \"a\": 1,\n{\n \"b\": 2\n}", []string{"line 1: bad JSON", `3 {"b":2}`}},
		"items":         {`[1, "]", [{}], {"a" 1}, {}]`, []string{"line 1: got 1", `line 1: got "]"`, "line 1: got [{}]", "line 1: bad JSON", "1 {}"}},
		"item, cut":     {"[\n {\"a\": \"x},\n {}\n]", []string{"line 2: bad JSON", "3 {}"}},
		"array, cut":    {`[{}, {"a": "x`, []string{"1 {}", "fatal the array has no closing"}},
		"array, no end": {"[{},\n", []string{"1 {}", "fatal the array has no closing"}},
		"two cut":       {"{\"a\":\nwords\n{}", []string{"line 1: bad JSON", "line 2: bad JSON", "3 {}"}},
	}
	for bad, want := range map[string]string{
		`{"a": "cut`: "bad JSON", `{"a": [1,`: "bad JSON", `{"a":`: "bad JSON", `{`: "bad JSON", `{"a": "x\`: "bad JSON",
		`{"a": "say "}" now"}`: "bad JSON", `{'a': 1}`: "bad JSON", `{"a": NaNs}`: "bad JSON", `{} and more`: "bad JSON", `}`: "bad JSON",
		`[{}]`: "got [{}]", `null`: "got null", `"text"`: `got "text"`,
		`{"a": "` + long + `"}`: "the row is over the limit of 100 bytes",
	} {
		examples[bad] = example{"{}\n" + bad + "\n{\"b\":2}\n{}", []string{"1 {}", "line 2: " + want, `3 {"b":2}`, "4 {}"}}
	}
	check(t, "rows.jsonl", examples)
}

func TestATableIsReadAsPeopleSaveIt(t *testing.T) {
	check(t, "rows.csv", map[string]example{
		"only a header":   {"a,b\n", nil},
		"semicolons":      {"a;b, c\n1,5;x\n2;y", []string{`2 {"a":"1,5","b, c":"x"}`, `3 {"a":"2","b, c":"y"}`}},
		"sep line":        {"sep=:\na:b,c\n1:2,3", []string{`3 {"a":"1","b,c":"2,3"}`}},
		"empty rows":      {"\n,\na,b\n\n , \n1, 2\n,\n", []string{`6 {"a":"1","b":" 2"}`}},
		"padded":          {"a , b\n1 , \" x, y\" \n2 , z", []string{`2 {"a":"1","b":" x, y"}`, `3 {"a":"2","b":"z"}`}},
		"bare quotes":     {"a,b\n5\" nail,x", []string{`2 {"a":"5\" nail","b":"x"}`}},
		"unquoted tabs":   {"a\tb\n\"Hi\" he said\tx", []string{`2 {"a":"\"Hi\" he said","b":"x"}`}},
		"same names":      {"a,a,a_2,a\n1,2,3,4", []string{`2 {"a":"1","a_3":"2","a_2":"3","a_4":"4"}`}},
		"no names":        {",a,,\n0,x,,\n1,y\n2,z,,,", []string{`2 {"column_1":"0","a":"x"}`, `3 {"column_1":"1","a":"y"}`, `4 {"column_1":"2","a":"z"}`}},
		"bracketed name":  {"[id],#\n1,2", []string{`2 {"[id]":"1","#":"2"}`}},
		"joined files":    {"a,b\n1,2\n\ufeffa,b\n3,4", []string{`2 {"a":"1","b":"2"}`, `4 {"a":"3","b":"4"}`}},
		"title":           {"Report\n\na,b\n1,2", []string{`4 {"a":"1","b":"2"}`}},
		"merged title":    {"Values,\na,b\n1,2", []string{`3 {"a":"1","b":"2"}`}},
		"comments":        {"# From: x, y\na;b\n1;2", []string{`3 {"a":"1","b":"2"}`}},
		"fence":           {"```csv\na,b\n1,2\n```\n", []string{`3 {"a":"1","b":"2"}`}},
		"one column":      {"Review text\nGood, cheap\nBad, slow", []string{`2 {"Review text":"Good, cheap"}`, `3 {"Review text":"Bad, slow"}`}},
		"one, empty cell": {"First Name\n\"\"\na\nb\n\n\"\"\n", []string{`2 {"First Name":""}`, `3 {"First Name":"a"}`, `4 {"First Name":"b"}`, `6 {"First Name":""}`}},
		"details":         {"Account,12\nExported,today\n\na,b,c\n1,2,3", []string{`5 {"a":"1","b":"2","c":"3"}`}},
		"group names":     {"Who,,What\na,b,c\n1,2,3", []string{`3 {"a":"1","b":"2","c":"3"}`}},
		"gap in names":    {"a,,c\nx,2,z\ny,,z", []string{`2 {"a":"x","column_2":"2","c":"z"}`, `3 {"a":"y","c":"z"}`}},
		"gap, all words":  {"a,,c\nx,y,z\nu,v,w", []string{`2 {"a":"x","column_2":"y","c":"z"}`, `3 {"a":"u"`}},
		"groups of words": {"Who,,What,\na,b,c,d\nw,x,y,z", []string{`3 {"a":"w","b":"x","c":"y","d":"z"}`}},
		"totals":          {"a;n;m\nx;0,1;$1,000.00\ny;0,2;$5\n\nTOTAL:;0,3;$1,005.00", []string{`2 {"a":"x"`, `3 {"a":"y"`}},
		"named Total":     {"a,n,note\nx,1,\ny,2,\nTotal,3,an oil firm\nTotal,9,", []string{`2 {`, `3 {`, `4 {"a":"Total"`, `5 {"a":"Total"`}},
		"a sum, no label": {"a,n\nx,1\ny,2\nz,3", []string{`2 {`, `3 {`, `4 {"a":"z"`}},
		"units":           {"a,n,m\n,kg,-\nx,1,2", []string{"line 2: it has only units", `3 {"a":"x"`}},
		"sparse first":    {"a,n,m\nx,n/a,\ny,1,2", []string{`2 {"a":"x"`, `3 {"a":"y"`}},
		"only a sparse":   {"a,n\n,kg", []string{`2 {"a":"","n":"kg"}`}},
		"one, titled":     {"# Today\nMy report\n\ntext\na;b", []string{`5 {"text":"a;b"}`}},
		"one, of numbers": {"price\n1,5\n2,5", []string{`2 {"price":"1,5"}`, `3 {"price":"2,5"}`}},
	})
}

func TestABadRowOfATableCostsNoOther(t *testing.T) {
	examples := map[string]example{
		"open quote": {"a,b\n1,2\n3,\"x\n4,\"y\"\n", []string{`2 {`, "fatal line 3: a quote is not closed"}},
		"bad header": {long + ",b\n1,2", []string{"fatal line 1, the header: the row is over"}},
	}
	for bad, want := range map[string]string{
		"1": "got 1 cells, and the header has 2", "1,2,3": "got 3 cells", `1,"Hi" he said`: "a quote is out of place",
		"1,\"" + long + "\"": "the row is over the limit of 100 bytes",
	} {
		examples[bad] = example{"a,b\n" + bad + "\nx,y", []string{"line 2: " + want, `3 {"a":"x","b":"y"}`}}
	}
	check(t, "rows.csv", examples)
}

func TestStandardInputIsReadAsItComes(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	stdin := os.Stdin
	os.Stdin = reader
	defer func() { os.Stdin = stdin }()
	go func() {
		defer writer.Close()
		for _, err := writer.WriteString("["); err == nil; {
			_, err = writer.WriteString(strings.Repeat(`{"a":1},`, 1000))
		}
	}()

	file, err := Open("-", Options{})
	require.NoError(t, err)
	count := 0
	for record, err := range file.All() { // of an array on one line that never ends
		require.NoError(t, err)
		require.Equal(t, Record{Line: 1, JSON: []byte(`{"a":1}`)}, record)
		if count++; count == 20_000 {
			break
		}
	}
	assert.Less(t, cap(file.input.text), 100)
}

func TestALateByteThatIsNotUTF8EndsTheFile(t *testing.T) {
	for name, start := range map[string]string{"rows.csv": "a,b\n", "rows.jsonl": "{}\n"} {
		got := readAll(t, filepath.Join(t.TempDir(), name), start+strings.Repeat("\n", sampleBytes)+"caf\xe9,x\n", 100)
		assert.Regexp(t, "^fatal line 65538 is not UTF-8: .*--encoding", got[len(got)-1])
	}
}
