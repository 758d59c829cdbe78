package fallback

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// A kind is pictures or PDFs. A model may refuse all files of a kind.
type kind struct {
	name    string
	pattern *regexp.Regexp
}

var (
	picture = kind{"picture", regexp.MustCompile(`(?i)image|vision|multi.?modal`)}
	pdf     = kind{"PDF", regexp.MustCompile(`(?i)pdf|document|\bfile\b|input_file|file_data`)}
)

// A file is an attachment in its place. A server seldom says which one it refuses, or whether it refuses
// only their number, so what is learnt of one holds for that place in that conversation alone.
type file struct {
	place    string
	kind     kind
	answered bool
}

func filesOf(req llm.Request) (files []file) {
	answered := 0
	for i, m := range req.Messages {
		if m.Role == llm.RoleAssistant {
			answered = len(files)
		}
		for j, attachment := range m.Attachments {
			f := file{place: fmt.Sprintf("%s/%d/%d/%s", req.CacheKey, i, j, attachment.SHA256), kind: picture}
			if attachment.MediaType == llm.PDF {
				f.kind = pdf
			}
			files = append(files, f)
		}
	}
	for i := range answered {
		files[i].answered = true
	}
	return files
}

func (a *Attempt) leaveOutAttachments() (unseen []string) {
	files := filesOf(a.Request)
	a.Request, unseen = a.Request.Withhold(func(llm.Attachment) bool {
		f := files[0]
		files = files[1:]
		if slices.Contains(a.withheld, f) || a.hasRefused(f.place) {
			return false
		}
		a.shown = append(a.shown, f)
		return true
	})
	return unseen
}

// namedFiles returns the files that a refusal speaks of, which is all of them if the request is too large.
func (a *Attempt) namedFiles(refusal *llm.Error, words string) []file {
	return slices.DeleteFunc(slices.Clone(a.shown), func(f file) bool {
		return refusal.Status != http.StatusRequestEntityTooLarge && !f.kind.pattern.MatchString(words)
	})
}

// untriedFiles returns those of a kind that the model has never taken, if nothing else explains a
// refusal. A server that reads only text may say no more than "content must be a string".
func (a *Attempt) untriedFiles(refusal *llm.Error) []file {
	if !refusal.Unexplained() && refusal.Status != http.StatusUnsupportedMediaType {
		return nil
	}
	for _, k := range []kind{pdf, picture} {
		files := slices.DeleteFunc(slices.Clone(a.shown), func(f file) bool { return f.kind != k })
		if len(files) > 0 && !a.hasTaken(k.name) {
			return files
		}
	}
	return nil
}

// A fileSearch finds which files a request must do without. The model needs the newest most.
type fileSearch struct {
	withheld []file
	// next is what to withhold in each of the attempts to come.
	next [][]file
}

// step moves on to the next attempt. It withholds the suspects that the model has answered, then half of
// the rest at a time, then only those that it has not answered, and at last all.
func (s *fileSearch) step(suspects []file) {
	if len(s.next) == 0 {
		try := func(files []file) { s.next = append(s.next, slices.Concat(s.withheld, files)) }
		fresh := max(0, slices.IndexFunc(suspects, func(f file) bool { return !f.answered }))
		for keep := len(suspects) - fresh; keep > 0; keep /= 2 {
			if keep < len(suspects) {
				try(suspects[:len(suspects)-keep])
			}
		}
		if fresh > 0 {
			try(suspects[fresh:])
		}
		try(suspects)
	}
	s.withheld = s.next[0]
	s.next = s.next[1:]
}
