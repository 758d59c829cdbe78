package knowledge

import (
	"regexp"
	"strings"
)

var (
	frontMatter = regexp.MustCompile(`\A---\n([\w-]+:.*\n(?:.*\n)*?)---(?:\n|\z)`)
	titleKey    = regexp.MustCompile(`(?m)^title: *["']?(.*?)["']? *$`)
	hashHeading = regexp.MustCompile(`^ {0,3}(#{1,6})[ \t]+(\S.*?)(?:[ \t]+#+)?[ \t]*$`)
	underline   = regexp.MustCompile(`^ {0,3}(={3,}|-{3,})[ \t]*$`)
	fenceStart  = regexp.MustCompile("^[ \t]*(`{3,}|~{3,})[^`]*$")
)

// section is the text between two headings.
type section struct {
	// title has the headings above it too, for "Treatment" alone does not say of what.
	title      string
	paragraphs []string
}

type heading struct {
	level int
	text  string
}

// outline gathers the sections of a Markdown document. It looks only for headings, and leaves other
// markup as it was written, which a model reads well.
type outline struct {
	sections []section
	headings []heading
	// paragraphs are those of the section under way, and lines those of its paragraph under way.
	paragraphs, lines []string
	// fence opened the block of code that is under way.
	fence string
}

func splitMarkdown(text string) []section {
	var o outline
	if match := frontMatter.FindStringSubmatch(text); match != nil {
		text = text[len(match[0]):]
		if title := titleKey.FindStringSubmatch(match[1]); title != nil {
			o.startSection(0, title[1])
		}
	}
	for line := range strings.SplitSeq(text, "\n") {
		o.addLine(line)
	}
	o.endSection(0)
	return o.sections
}

func (o *outline) addLine(line string) {
	trimmed := strings.TrimSpace(line)
	if o.fence != "" {
		o.lines = append(o.lines, line)
		if strings.HasPrefix(trimmed, o.fence) && strings.Trim(trimmed, o.fence) == "" {
			o.fence = ""
			o.endParagraph()
		}
		return
	}
	if match := hashHeading.FindStringSubmatch(line); match != nil && len(line) <= shownChars {
		o.startSection(len(match[1]), match[2])
		return
	}
	if match := fenceStart.FindStringSubmatch(line); match != nil {
		o.fence = match[1]
	}
	switch underlines := underline.MatchString(line); {
	case underlines && len(o.lines) == 1 && len(o.lines[0]) <= shownChars:
		text := o.lines[0]
		o.lines = nil
		o.startSection(1+strings.IndexByte("=-", trimmed[0]), text)
	case underlines || trimmed == "":
		o.endParagraph()
	default:
		o.lines = append(o.lines, line)
	}
}

func (o *outline) endParagraph() {
	if len(o.lines) > 0 {
		o.paragraphs = append(o.paragraphs, strings.Join(o.lines, "\n"))
		o.lines = nil
	}
}

func (o *outline) startSection(level int, text string) {
	o.endSection(level)
	for len(o.headings) > 0 && o.headings[len(o.headings)-1].level >= level {
		o.headings = o.headings[:len(o.headings)-1]
	}
	o.headings = append(o.headings, heading{level, oneLine(text)})
}

// endSection is told the level of the heading that comes next.
func (o *outline) endSection(next int) {
	o.endParagraph()
	var titles []string
	for i, h := range o.headings {
		if i == 0 || h.text != o.headings[i-1].text {
			titles = append(titles, h.text)
		}
	}
	// A heading with nothing under it would be lost.
	if last := len(o.headings) - 1; len(o.paragraphs) == 0 && last >= 0 && o.headings[last].level >= next {
		o.paragraphs = []string{o.headings[last].text}
	}
	o.sections = append(o.sections, section{strings.Join(titles, " > "), o.paragraphs})
	o.paragraphs = nil
}
