package publicapi_test

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/dormouse/dormouse"
	root   = "../../.."
)

var (
	repository = os.DirFS(root)
	fileSet    = token.NewFileSet()
	// notPublic matches the folders that have nothing for users to import.
	notPublic = regexp.MustCompile(`(^|/)(internal|testdata|\..+)$|^(workflows|activities|cmd|bench|examples)$`)
)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := fs.ReadFile(repository, name)
	require.NoError(t, err)
	return string(data)
}

// listed returns the names in .ci/api.txt, such as "store/sqlite.Open", and whether each is promised.
func listed(t *testing.T) map[string]bool {
	t.Helper()
	promised := map[string]bool{}
	for _, line := range regexp.MustCompile(`(?m)^(-?)([a-z/]+): (.*)$`).FindAllStringSubmatch(read(t, ".ci/api.txt"), -1) {
		for name := range strings.FieldsSeq(line[3]) {
			promised[line[2]+"."+name] = line[1] == ""
		}
	}
	return promised
}

// publicFiles parses either the tests or the sources of the public packages, and returns them by path.
func publicFiles(t *testing.T, tests bool) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case notPublic.MatchString(name):
			if info, _ := fs.Stat(repository, name); info != nil && info.IsDir() {
				return fs.SkipDir
			}
		case path.Ext(name) == ".go" && strings.HasSuffix(name, "_test.go") == tests:
			files[name], err = parser.ParseFile(fileSet, name, read(t, name), parser.ParseComments)
		}
		return err
	}))
	return files
}

// exports returns each name that a public package exports, with the exported fields and methods that it has.
func exports(t *testing.T) map[string][]string {
	t.Helper()
	members := map[string][]string{}
	for name, file := range publicFiles(t, false) {
		add := func(owner *ast.Ident, names ...*ast.Ident) {
			if !owner.IsExported() {
				return
			}
			key := path.Dir(name) + "." + owner.Name
			members[key] = append(members[key], owner.Name)
			for _, member := range names {
				members[key] = append(members[key], member.Name)
			}
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil {
					add(node.Name)
				} else {
					add(identifiers(node.Recv.List[0].Type)[0], node.Name)
				}
			case *ast.TypeSpec:
				add(node.Name, identifiers(node.Type)...)
			case *ast.ValueSpec:
				for _, value := range node.Names {
					add(value)
				}
			default:
				return true
			}
			return false
		})
	}
	return members
}

func identifiers(node ast.Node) (found []*ast.Ident) {
	for inner := range ast.Preorder(node) {
		if identifier, ok := inner.(*ast.Ident); ok {
			found = append(found, identifier)
		}
	}
	return found
}

// examples returns each Example as the whole program that pkg.go.dev shows, by a name that can be a folder's.
func examples(t *testing.T) map[string]string {
	t.Helper()
	programs := map[string]string{}
	for name, file := range publicFiles(t, true) {
		for _, example := range doc.Examples(file) {
			title := path.Dir(name) + "/Example" + example.Name
			require.NotNil(t, example.Play, "%s uses something that is not in its own file", title)
			var program bytes.Buffer
			require.NoError(t, format.Node(&program, fileSet, example.Play))
			programs[title] = program.String()
		}
	}
	require.NotEmpty(t, programs)
	return programs
}

func TestEveryExportedNameIsListed(t *testing.T) {
	promised, exported := listed(t), exports(t)
	for name := range exported {
		_, ok := promised[name]
		assert.True(t, ok, "%s is exported: move it under internal/, or document it and add it to .ci/api.txt", name)
	}
	for name := range promised {
		assert.NotNil(t, exported[name], "%s is not exported: take it out of .ci/api.txt", name)
	}
}

func TestEveryNameThatUsersAreShownIsPromised(t *testing.T) {
	promised, members := listed(t), exports(t)
	// A page writes "sqlite.Open" for store/sqlite.Open, and in a table also "Open" alone, or a method's name.
	known := map[string]bool{"tools.Error": true, "tools.Unknown": true} // These two are a cell's exceptions.
	packages := map[string]bool{}
	for name, is := range promised {
		short := path.Base(name)
		pkg, _, _ := strings.Cut(short, ".")
		packages[pkg] = true
		known[short] = is
		for _, member := range members[name] {
			known[member] = known[member] || is
		}
	}
	qualified := regexp.MustCompile(`\b((?:` + strings.Join(slices.Collect(maps.Keys(packages)), "|") + `)\.[A-Z]+[a-z]\w*)`)

	shown := examples(t)
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/reference/*.md", "examples/*/README.md"} {
		pages, err := fs.Glob(repository, pattern)
		require.NoError(t, err)
		for _, page := range pages {
			shown[page] = read(t, page)
		}
	}
	delete(shown, "docs/architecture.md") // It is for contributors.
	check := func(place string, names *regexp.Regexp) {
		for _, match := range names.FindAllStringSubmatch(shown[place], -1) {
			assert.True(t, known[match[1]], "%s shows %s, which .ci/api.txt does not promise", place, match[1])
		}
	}
	for place := range shown {
		check(place, qualified)
	}
	require.Contains(t, shown, "docs/reference/go.md")
	check("docs/reference/go.md", regexp.MustCompile("`([A-Z]+[a-z]\\w*)"))
}

func TestEveryExampleCompilesInANewModule(t *testing.T) {
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	files := map[string]string{
		"go.sum": read(t, "go.sum"),
		"go.mod": strings.Replace(read(t, "go.mod"), module, "example.com/user", 1) +
			fmt.Sprintf("require %[1]s v0.0.0\nreplace %[1]s => %q\n", module, checkout),
	}
	for title, program := range examples(t) {
		files[title+"/main.go"] = program
	}
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, path.Dir(name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}

	compile := exec.CommandContext(t.Context(), "go", "list", "-export", "-buildvcs=false", "./...") // Unlike build, it links nothing.
	compile.Dir = dir
	out, err := compile.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}
