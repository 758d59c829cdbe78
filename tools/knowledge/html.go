package knowledge

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/charmap"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

var (
	// unseen elements hold nothing to read. What is only hidden stays, as a FAQ's answers are until a click.
	unseen = strings.Fields("script style noscript template iframe noembed noframes object svg canvas datalist")
	// blocks each have paragraphs of their own.
	blocks = strings.Fields(`address article aside blockquote caption dd details dialog div dl dt fieldset figcaption figure
		footer form header hr legend li main nav ol p pre section summary table tr ul`)
	// apart are within a paragraph, but are never part of a word.
	apart = strings.Fields("br button img input label option select textarea")

	startsAsHTML = regexp.MustCompile(`(?i)^(\x{feff}|\s|<\?xml[^>]*>|<!--[^>]*>)*<(!doctype\s+html|html)[\s>]`)
)

// findPage notes whether the file is HTML, and takes the encoding that it declares.
func (file *source) findPage() error {
	const declarationBytes = 1024 // as the HTML standard has it
	opened, err := os.Open(file.path)
	if err != nil {
		return err
	}
	defer opened.Close()
	start, err := io.ReadAll(io.LimitReader(opened, declarationBytes))
	if err != nil {
		return err
	}
	file.isPage = slices.Contains([]string{".html", ".htm", ".xhtml"}, strings.ToLower(filepath.Ext(file.name))) || startsAsHTML.Match(start)
	// The bare charmap is the library's guess for a page that declares nothing.
	if declared, name, _ := charset.DetermineEncoding(start, ""); file.isPage && declared != charmap.Windows1252 && name != "utf-8" {
		file.encoding = textfile.Encoding(name)
	}
	return nil
}

// splitHTML returns the text of a page, under its title and headings.
func splitHTML(page []byte) ([]section, error) {
	root, err := html.Parse(bytes.NewReader(page))
	if err != nil {
		return nil, err
	}
	var p pageText
	p.add(root)
	p.flush()
	p.endSection(0)
	return p.sections, nil
}

// pageText gathers the text of elements into an outline.
type pageText struct {
	outline
	// text is that of the paragraph under way.
	text strings.Builder
}

func (p *pageText) add(node *html.Node) {
	level, isHeading := headingLevel(node)
	switch {
	case node.Type == html.TextNode:
		p.text.WriteString(node.Data)
	case node.Type == html.DocumentNode:
		p.addChildren(node)
	case node.Type != html.ElementNode || slices.Contains(unseen, node.Data):
	case isHeading:
		p.flush()
		p.addChildren(node)
		if title := oneLine(p.text.String()); title != "" && len(title) <= shownChars {
			p.text.Reset()
			p.startSection(level, title)
		}
		p.flush()
	case slices.Contains(blocks, node.Data):
		p.flush()
		p.addChildren(node)
		p.flush()
	case node.Data == "td" || node.Data == "th":
		if strings.TrimSpace(p.text.String()) != "" {
			p.text.WriteString(" | ")
		}
		p.addChildren(node)
	case slices.Contains(apart, node.Data):
		p.text.WriteByte(' ')
		p.addChildren(node)
		p.text.WriteByte(' ')
	default:
		p.addChildren(node)
	}
}

func (p *pageText) addChildren(node *html.Node) {
	for child := range node.ChildNodes() {
		p.add(child)
	}
}

func (p *pageText) flush() {
	if text := oneLine(p.text.String()); text != "" {
		p.paragraphs = append(p.paragraphs, text)
	}
	p.text.Reset()
}

// headingLevel puts a page's title above its headings.
func headingLevel(node *html.Node) (level int, ok bool) {
	level = slices.Index([]string{"title", "h1", "h2", "h3", "h4", "h5", "h6"}, node.Data)
	return level, level >= 0
}
