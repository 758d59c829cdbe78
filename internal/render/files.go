package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// How much of a list of files is shown.
const (
	namesShown = 5
	nameLength = 80
)

// names lists the first few of some files, on one line. Omitted more are not even in files.
func names(files []string, omitted, most int) string {
	var shown []string
	for _, name := range files[:min(len(files), most)] {
		shown = append(shown, Line(Quote(name), nameLength))
	}
	if more := len(files) + omitted - len(shown); more > 0 {
		return fmt.Sprintf("%s and %s more", strings.Join(shown, ", "), humanize.Comma(int64(more)))
	}
	return strings.Join(shown, ", ")
}

// handedIn shows what a message brought: each file, and each folder without what is in it.
func (s *Stream) handedIn(files []store.File) {
	var top []string
	for _, file := range files {
		switch {
		case strings.Contains(file.Path, "/"):
		case file.Mode.IsDir():
			top = append(top, file.Path+"/")
		default:
			top = append(top, file.Path)
		}
	}
	most := namesShown
	if s.Full {
		most = len(top)
	}
	s.page.show(filesLane, names(top, 0, most))
}

// attachments shows a line for each picture or PDF that the model is shown.
func (s *Stream) attachments(shown []llm.Attachment) {
	var lines []string
	for _, a := range shown {
		size := fmt.Sprintf("%d×%d", a.Width, a.Height)
		if a.MediaType == llm.PDF {
			size = humanize.IBytes(uint64(a.Size))
		}
		lines = append(lines, fmt.Sprintf("%s (%s)%s", Line(Quote(a.Name), nameLength), size, howToFetch(s.Session, blobfile.Shown(a).Path)))
	}
	s.page.show(lane{label: "sees", gutter: "╎", margin: dim}, strings.Join(lines, "\n"))
}

// sentFiles shows all that go with a message, since a person may have to approve them.
func (p *page) sentFiles(l lane, session, id string, files []store.File) {
	var lines []string
	for _, file := range files {
		lines = append(lines, fmt.Sprintf("%s (%s)", reveal(Line(Quote(file.Path), 0)), humanize.IBytes(uint64(file.Size))))
	}
	if len(lines) > 0 {
		p.show(lane{label: "files", gutter: l.gutter, margin: l.margin}, strings.Join(lines, ", ")+howToFetch(session, id))
	}
}

func howToFetch(session, name string) string {
	if session == "" {
		return ""
	}
	return " · dormouse cp " + Line(Quote(session+":"+name), 0) + " ."
}

// NewCleaner returns a writer that passes text on to w as [Clean] would. Close writes the last of it.
func NewCleaner(w io.Writer) io.WriteCloser { return &cleaner{w: w} }

type cleaner struct {
	w    io.Writer
	held string
}

func (c *cleaner) Write(p []byte) (int, error) {
	text := c.held + string(p)
	n := settled(text)
	c.held = text[n:]
	if _, err := io.WriteString(c.w, Clean(text[:n])); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *cleaner) Close() error {
	_, err := io.WriteString(c.w, Clean(c.held))
	c.held = ""
	return err
}
