package config_test

import (
	"cmp"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/defaults"
)

var update = flag.Bool("update", false, "rewrite docs/reference/settings.md")

// The page is made of testdata/settings.md.tmpl, the flags' help, and the comments on the tagged fields
// of the config file's structs. A comment may end with "Default: ...".
func TestReferencePageIsCurrent(t *testing.T) {
	const page = "../../../docs/reference/settings.md"
	t.Setenv("XDG_CONFIG_HOME", "/HOME/.config")
	t.Setenv("XDG_DATA_HOME", "/HOME/.local/share")
	xdg.Reload()
	layout, err := template.New("settings.md.tmpl").Funcs(template.FuncMap{"flags": flagTable}).ParseFiles("testdata/settings.md.tmpl")
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, layout.Execute(&text, parseStructs(t).sections(t)))
	want := strings.NewReplacer(
		"/HOME", "~",
		"[defaults.MaxSteps]", fmt.Sprint(defaults.MaxSteps),
		"[defaults.CellBudget]", fmt.Sprintf("`%v`", defaults.CellBudget),
		"[defaults.MaxRunning]", fmt.Sprint(defaults.MaxRunning),
	).Replace(text.String())

	if *update {
		require.NoError(t, os.WriteFile(page, []byte(want), 0o600))
	}
	got, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, want, string(got), "the page is stale: run go test ./internal/app/config -run Reference -update")
}

var defaultInUsage = regexp.MustCompile(`^(.*) \(default (.*)\)$`)

func flagTable(groups ...config.Group) string {
	flags := new(pflag.FlagSet)
	new(config.Settings).Bind(flags)
	table := "| flag | default | meaning |\n| --- | --- | --- |\n"
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || !slices.Contains(groups, config.GroupOf(flag)) {
			return
		}
		meaning, initial := flag.Usage, "`"+strings.Replace(flag.DefValue, "m0s", "m", 1)+"`"
		if match := defaultInUsage.FindStringSubmatch(meaning); match != nil {
			meaning, initial = match[1], match[2]
		} else if slices.Contains([]string{"", "0s", "false"}, flag.DefValue) {
			initial = ""
		}
		if words := flag.Value.Type(); strings.Contains(words, "|") {
			meaning = "`" + strings.ReplaceAll(words, "|", "`, `") + "`: " + meaning
		}
		table += row("--"+flag.Name, initial, meaning)
	})
	return table
}

func row(name, initial, meaning string) string {
	return strings.ReplaceAll(fmt.Sprintf("| `%s` | %s | %s |\n", name, initial, meaning), "  ", " ")
}

// structs are the package's struct types, by name.
type structs map[string]*ast.StructType

func parseStructs(t *testing.T) structs {
	t.Helper()
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	all := structs{}
	for _, path := range append(paths, "../../job/providers/providers.go") {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				all[spec.Name.Name], _ = spec.Type.(*ast.StructType)
			}
		}
	}
	return all
}

type section struct{ Title, Text, Table string }

// sections gives each map of entries a section of its own, and puts all other keys in a last one.
func (s structs) sections(t *testing.T) (sections []section) {
	t.Helper()
	const header = "| key | default | meaning |\n| --- | --- | --- |\n"
	rest := section{Title: "Other keys", Table: header}
	for _, field := range slices.Concat(s["Sections"].Fields.List, s["file"].Fields.List) {
		if entries, ok := field.Type.(*ast.MapType); ok && keyOf(field) != "" {
			sections = append(sections, section{"`" + keyOf(field) + ".NAME`", strings.TrimSpace(field.Doc.Text()), header + s.rowsWithin(t, "", entries.Value)})
		} else {
			rest.Table += s.rows(t, "", field)
		}
	}
	return append(sections, rest)
}

// rows describes a field, and the keys within it.
func (s structs) rows(t *testing.T, prefix string, field *ast.Field) string {
	t.Helper()
	if keyOf(field) == "" {
		return ""
	}
	key := prefix + keyOf(field)
	within := s.rowsWithin(t, key+".", field.Type)
	if field.Doc == nil {
		require.NotEmpty(t, within, "the field for %s needs a comment", key)
		return within
	}
	meaning, initial, _ := strings.Cut(strings.Join(strings.Fields(field.Doc.Text()), " "), " Default: ")
	return row(key, initial, meaning) + within
}

func (s structs) rowsWithin(t *testing.T, prefix string, kind ast.Expr) (rows string) {
	t.Helper()
	switch kind := kind.(type) {
	case *ast.StarExpr:
		return s.rowsWithin(t, prefix, kind.X)
	case *ast.SelectorExpr:
		return s.rowsWithin(t, prefix, kind.Sel)
	case *ast.ArrayType:
		return s.rowsWithin(t, strings.TrimSuffix(prefix, ".")+"[].", kind.Elt)
	case *ast.Ident:
		for _, field := range cmp.Or(s[kind.Name], &ast.StructType{Fields: new(ast.FieldList)}).Fields.List {
			rows += s.rows(t, prefix, field)
		}
	}
	return rows
}

func keyOf(field *ast.Field) string {
	if field.Tag == nil {
		return ""
	}
	key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("yaml"), ",")
	return strings.TrimPrefix(key, "-")
}
