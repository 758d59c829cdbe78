// Package docs_test checks that the manual's links, and the code's references to the manual, lead somewhere.
package docs_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gomarkdown/markdown/ast"
	"github.com/gomarkdown/markdown/parser"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var project = os.DirFS("..")

func TestLinksInMarkdownResolve(t *testing.T) {
	for _, file := range files(t, ".md") {
		for _, link := range parse(t, file).links {
			assertResolves(t, file, path.Dir(file), link)
		}
	}
}

func TestPagesThatCodeNamesExist(t *testing.T) {
	// A path right after a quote is left alone, because tests give such names to files of their own.
	named := regexp.MustCompile(`[^"](docs/[\w/-]+\.md(?:#[\w-]+)?)`)
	for _, file := range files(t, ".go", ".py", ".sh", ".yaml", ".yml", "") {
		for _, match := range named.FindAllSubmatch(read(t, file), -1) {
			assertResolves(t, file, ".", string(match[1]))
		}
	}
}

// assertResolves checks a link that file has, and that starts at the folder dir.
func assertResolves(t *testing.T, file, dir, link string) {
	t.Helper()
	address, err := url.Parse(link)
	require.NoError(t, err, file)
	if address.IsAbs() {
		return
	}
	target := file
	if address.Path != "" {
		target = path.Join(dir, address.Path)
	}
	_, err = fs.Stat(project, target)
	if assert.NoError(t, err, "%s links to %s", file, link) && address.Fragment != "" {
		assert.Contains(t, parse(t, target).anchors, address.Fragment, "%s links to %s", file, link)
	}
}

// files lists the project's files that have one of the extensions. It leaves out test data, and what tools and examples install.
func files(t *testing.T, extensions ...string) []string {
	t.Helper()
	var found []string
	require.NoError(t, fs.WalkDir(project, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		hidden := strings.HasPrefix(name, ".") && !slices.Contains([]string{".", ".ci", ".github"}, name)
		if entry.IsDir() && (hidden || name == "testdata" || name == "node_modules" || file == "cluster" || file == "dist") {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() && file != "dormouse" && slices.Contains(extensions, path.Ext(name)) {
			found = append(found, file)
		}
		return nil
	}))
	require.NotEmpty(t, found)
	return found
}

type page struct{ links, anchors []string }

func parse(t *testing.T, file string) page {
	t.Helper()
	var p page
	document := parser.NewWithExtensions(parser.Tables | parser.FencedCode | parser.SpaceHeadings).Parse(read(t, file))
	ast.WalkFunc(document, func(node ast.Node, entering bool) ast.WalkStatus {
		if !entering {
			return ast.GoToNext
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.anchors = append(p.anchors, anchor(text(node), p.anchors))
		}
		return ast.GoToNext
	})
	return p
}

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchor names a heading as GitHub does, which numbers a name that is taken.
func anchor(heading string, taken []string) string {
	base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	name := base
	for n := 1; slices.Contains(taken, name); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

func text(node ast.Node) string {
	if leaf := node.AsLeaf(); leaf != nil {
		return string(leaf.Literal)
	}
	var all strings.Builder
	for _, child := range node.GetChildren() {
		all.WriteString(text(child))
	}
	return all.String()
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	content, err := fs.ReadFile(project, file)
	require.NoError(t, err)
	return content
}
