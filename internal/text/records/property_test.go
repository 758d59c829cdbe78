package records

import (
	"encoding/csv"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

// tricky text is made of what the formats give a meaning to.
var tricky = rapid.StringOf(rapid.RuneFrom([]rune("ab ,;|\t\n\"\\{}[]:#/*é🐭")))

// objectsIn returns the JSON of each record, or what readAll gives for an error.
func objectsIn(t *rapid.T, path, text string) (all []string) {
	for _, record := range readAll(t, path, text, maxRowBytes) {
		all = append(all, strings.TrimLeft(record, "0123456789 "))
	}
	return all
}

func marshal(t *rapid.T, value any, indent string, pretty bool) string {
	data, err := json.Marshal(value)
	if pretty {
		data, err = json.MarshalIndent(value, "", indent)
	}
	require.NoError(t, err)
	return string(data)
}

func TestAnyObjectsComeBackInAnyLayout(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows")
	object := rapid.MapOfN(tricky, rapid.OneOf(tricky.AsAny(), rapid.SliceOfN(rapid.MapOfN(tricky, tricky, 0, 2), 0, 3).AsAny()), 0, 3)
	seeded.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOfN(object, 1, 5).Draw(t, "rows")
		indent, pretty := rapid.SampledFrom([]string{"", "  ", "\t"}).Draw(t, "indent"), rapid.Bool().Draw(t, "pretty")
		var want, written []string
		for _, row := range rows {
			want, written = append(want, marshal(t, row, "", false)), append(written, marshal(t, row, indent, pretty))
		}
		require.Equal(t, want, objectsIn(t, path, strings.Join(written, "\n")))
		require.Equal(t, want, objectsIn(t, path, marshal(t, rows, indent, pretty)))
	})
}

func TestAnyTableThatEncodingCSVWritesComesBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.csv")
	seeded.Check(t, func(t *rapid.T) {
		header := []string{"a", "b", "c", "d"}[:rapid.IntRange(1, 4).Draw(t, "width")]
		var (
			text strings.Builder
			want []string
		)
		writer := csv.NewWriter(&text)
		writer.Comma, writer.UseCRLF = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator"), rapid.Bool().Draw(t, "CRLF")
		rows := rapid.SliceOfN(rapid.SliceOfN(tricky, len(header), len(header)), 0, 8).Draw(t, "rows")
		for _, row := range rows {
			row[0] += "." // so that it is neither empty nor the header
			object := map[string]string{}
			for i, name := range header {
				object[name] = row[i]
			}
			want = append(want, marshal(t, object, "", false))
		}
		require.NoError(t, writer.WriteAll(append([][]string{header}, rows...)))
		require.Equal(t, want, objectsIn(t, path, text.String()))
	})
}

func TestAnyTextGivesOnlyObjectsAndErrors(t *testing.T) {
	folder := t.TempDir()
	seeded.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(tricky).Draw(t, "text"), "")
		for _, name := range []string{"rows.csv", "rows.json"} {
			for _, got := range objectsIn(t, filepath.Join(folder, name), text) {
				if !strings.HasPrefix(got, "line ") && !strings.HasPrefix(got, "fatal ") {
					require.NoError(t, json.Unmarshal([]byte(got), new(map[string]any)), got)
				}
			}
		}
	})
}
