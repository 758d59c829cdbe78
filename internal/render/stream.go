package render

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"
	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// What a [Stream] keeps of a long message or observation.
const (
	headLines  = 20
	tailLines  = 10
	lineLength = 400
)

// The heavy gutter is for confirmed speech alone.
var (
	promptLane   = lane{label: "prompt", gutter: ">", margin: blue, text: bold, apart: true}
	contextLane  = lane{label: "for", gutter: "·", margin: blue}
	filesLane    = lane{label: "files", gutter: ">", margin: blue, apart: true}
	wakeLane     = lane{label: "wake", gutter: ">", margin: blue, text: bold, apart: true}
	timerLane    = lane{label: "timer", gutter: ">", margin: blue, apart: true}
	reminderLane = lane{label: "reminder", gutter: ">", margin: dim, text: dim, apart: true}
	thinkingLane = lane{label: "thinking", gutter: "┊", margin: dim, text: dim}
	notesLane    = lane{label: "notes", caption: "(scratchpad)", gutter: "┊", margin: dim, text: dim}
	pythonLane   = lane{label: "python", gutter: "│", margin: cyan}
	badCallLane  = lane{label: "bad call", gutter: "│", margin: yellow}
	resultLane   = lane{label: "result", gutter: "╎", margin: dim}
	speechLane   = lane{label: "says", gutter: "┃", margin: green, text: bold, apart: true}
	asleepLane   = lane{label: "asleep", gutter: "·", margin: magenta, text: magenta}
	warningLane  = lane{label: "warning", gutter: "!", margin: yellow, text: yellow}
)

// Stream shows a session: live, from chunks and events, or from a stored transcript's events
// alone. Both read the same. It is not safe for concurrent use.
type Stream struct {
	// Full shows long messages and observations whole. By default their middle is left out.
	Full bool
	// HideSpeech leaves out confirmed speech. Held and rejected speech is always shown.
	HideSpeech bool
	// HidePrompts leaves out prompts. Wakes are always shown.
	HidePrompts bool
	// Advise follows what is held with the commands that decide it.
	Advise bool
	// Number gives each result its step and its Seq, by which a fork names where it begins.
	Number bool
	// Session, if set, has each picture and each message's files followed by the command that fetches them.
	Session string

	w     io.Writer
	err   error
	page  *page
	draft *draft
	step  int // of the last response
	// footer shows drafts of speech on a terminal. Anywhere else, drafting is the one that was written last.
	footer   footer
	drafting string
	// context is the last that was shown.
	context api.Context
}

// NewStream returns a stream that writes to w as soon as it has something to show.
func NewStream(w io.Writer) *Stream {
	return newStream(w, &page{palette: paletteFor(w), columns: func() int { return columns(w) }})
}

func newStream(w io.Writer, p *page) *Stream {
	return &Stream{w: w, page: p, footer: footer{palette: p.palette, size: func() (int, int) { return terminalSize(w) }}}
}

// Chunk shows a piece of the response that is streaming in.
func (s *Stream) Chunk(chunk store.Chunk) {
	defer s.send()
	s.currentDraft().add(chunk)
}

// Discard says that the chunks since the last response are void. With none, it says nothing.
func (s *Stream) Discard() {
	defer s.send()
	if s.draft == nil {
		return
	}
	s.draft.abandon()
	s.draft = nil
	s.page.show(warningLane, "the unfinished reply above was discarded")
}

// Event shows an event. Of a response, it shows only what its chunks have not.
func (s *Stream) Event(event store.Event) {
	defer s.send()
	switch body := event.Body.(type) {
	case store.UserMessage:
		s.noteContext(body.Context)
		s.message(body)
		s.folder(body.Folder)
		s.handedIn(body.Files)
		s.attachments(body.Attachments)
		s.page.show(warningLane, strings.Join(body.Unshown, "\n"))
	case store.ModelResponse:
		s.response(body)
	case store.RequestUsage:
		s.request(body)
	case store.ToolResult:
		s.result(event.Seq, body)
	case store.Speech:
		s.speech(event.ID, body)
	case store.HostCall:
		s.hostCall(body)
	case store.Briefing:
		s.briefing(body)
	case store.Packages:
		s.packages(body)
	case store.Notice:
		s.excerpt(asideLane("notice"), strings.Join(body.Notes, "\n"))
		s.connections(body.Connections)
	case store.Compaction:
		s.compaction(body)
	}
}

// Progress shows what an install is doing.
func (s *Stream) Progress(text string) {
	defer s.send()
	s.page.show(asideLane("install"), Line(text, briefLength))
}

// Warn says that the turn has stalled, which voids a response that was streaming in.
func (s *Stream) Warn(text string) {
	defer s.send()
	s.Discard()
	s.page.show(warningLane, text)
}

// Close ends the last line, and returns the first error that writing met.
func (s *Stream) Close() error {
	if s.draft != nil {
		s.draft.abandon()
		s.draft = nil
	}
	s.footer.drafts = nil
	s.send()
	return s.err
}

func (s *Stream) send() {
	if text := s.footer.around(s.page.take()); text != "" && s.err == nil {
		_, s.err = io.WriteString(s.w, text)
	}
}

func (s *Stream) currentDraft() *draft {
	if s.draft == nil {
		s.draft = newDraft(s.page)
	}
	return s.draft
}

// noteContext says whom the messages are for from here on, if that has changed.
func (s *Stream) noteContext(context api.Context) {
	if context == "" || context.Equal(s.context) {
		return
	}
	s.context = context
	s.page.show(contextLane, s.brief(orElse(context.String(), "(no context)")))
}

func (s *Stream) message(m store.UserMessage) {
	switch m.Source {
	case store.SourceSignal:
		s.excerpt(wakeLane, orElse(m.Text, "(no text)"))
	case store.SourceTimer:
		s.excerpt(timerLane, "time is up: "+orElse(m.Text, "wait"))
	case store.SourceSchedule:
		s.excerpt(lane{label: "schedule", gutter: ">", margin: blue, apart: true}, orElse(m.Text, "(no text)"))
	case store.SourceCondition:
		s.excerpt(lane{label: "until", gutter: ">", margin: blue, apart: true}, orElse(m.Text, "the condition is true"))
	case store.SourceFollowUp:
		s.excerpt(lane{label: "outcome", gutter: ">", margin: blue, apart: true}, m.Text)
	case store.SourceJob:
		s.excerpt(lane{label: "job", gutter: ">", margin: blue, apart: true}, m.Text)
	case store.SourceReminder:
		s.excerpt(reminderLane, m.Text)
	default:
		if !s.HidePrompts {
			s.excerpt(promptLane, m.Text)
		}
	}
}

func (s *Stream) response(r store.ModelResponse) {
	if s.draft != nil && !s.draft.leadsTo(r) {
		s.Discard()
	}
	s.currentDraft().complete(r)
	s.draft = nil
	s.step = r.Step
	if ending := llm.EndingOf(r.FinishReason); ending != llm.Complete {
		s.page.show(warningLane, fmt.Sprintf("the reply was %s (%s)", ending, Line(r.FinishReason, nameLength)))
	}
	if len(r.Unseen) > 0 {
		s.page.show(warningLane, "this model could not be shown "+names(r.Unseen, 0, namesShown))
	}
}

func (s *Stream) request(r store.RequestUsage) {
	if r.ResponseEventID != "" {
		return
	}
	s.Discard()
	warning := "the request failed"
	if r.Interrupted {
		warning = "the request was interrupted"
	}
	if r.Error != "" {
		warning += ": " + r.Error
	}
	if !s.Full {
		warning = Line(warning, lineLength)
	}
	s.page.show(warningLane, warning)
}

func (s *Stream) result(seq int64, r store.ToolResult) {
	l := resultLane
	switch r.Status {
	case store.ResultError:
		l.label, l.margin = "error", red
	case store.ResultUnknown:
		l.label, l.margin = "unknown", red
	case store.ResultInterrupted:
		l.label, l.margin = "stopped", yellow
	case store.ResultSkipped:
		l.label, l.margin = "skipped", yellow
	}
	facts, output, _ := strings.Cut(s.shorten(r.Content), "\n")
	if s.Number {
		facts += fmt.Sprintf(" step %d, seq %d", s.step, seq)
	}
	s.page.begin(l)
	s.page.writeStyled(dim, facts+"\n")
	s.page.write(output)
	s.page.end()
	s.attachments(r.Attachments)
	s.connections(r.Connections)

	if r.Output != "" {
		s.excerpt(lane{label: "output", gutter: "=", margin: green}, plainjson.UnescapeHTML(string(r.Output)))
	}
	if r.Wait != nil {
		until := "woken"
		if !r.Wait.Until.IsZero() {
			until = r.Wait.Until.UTC().Format(time.RFC3339)
		}
		if r.Wait.Every > 0 {
			until += ", or a condition that is checked every " + r.Wait.Every.String()
		}
		if r.Wait.ForJobs || r.Wait.HasJobs && r.Wait.Every == 0 {
			until += ", or the end of a job"
		}
		s.page.show(asleepLane, fmt.Sprintf("%s (until %s)", Line(cmp.Or(r.Wait.Reason, "wait"), lineLength), until))
	}
}

func (s *Stream) excerpt(l lane, text string) { s.page.show(l, s.shorten(text)) }

// shorten keeps the start and the end of a long text. The end is where a traceback is.
func (s *Stream) shorten(text string) string {
	if s.Full {
		return text
	}
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	if cut := len(lines) - headLines - tailLines; cut > 1 {
		lines[headLines] = fmt.Sprintf("… %s more lines …", humanize.Comma(int64(cut)))
		lines = append(lines[:headLines+1], lines[headLines+cut:]...)
	}
	for i, line := range lines {
		lines[i] = displaywidth.TruncateString(line, lineLength, "…")
	}
	return strings.Join(lines, "\n")
}

// orElse returns text, or the stand-in if text is blank.
func orElse(text, standIn string) string {
	if strings.TrimSpace(text) == "" {
		return standIn
	}
	return text
}

// briefLength is what is shown of an aside that is not shown whole.
const briefLength = 160

// asideLane is for what happens beside the conversation.
func asideLane(label string) lane { return lane{label: label, gutter: "·", margin: dim, text: dim} }

func (s *Stream) hostCall(call store.HostCall) {
	l := lane{label: "call", gutter: "·", margin: cyan}
	switch call.Status {
	case store.CallError, store.CallUnknown, store.CallRejected:
		l.margin = red
	case store.CallHeld:
		l.margin = yellow
	}
	outcome := string(call.Status)
	if id := cmp.Or(call.FollowUp, call.Hold); id != "" {
		outcome += " (" + id + by(call.By) + ")"
	}
	if call.Result != "" {
		outcome += ": " + call.Result
	}
	s.page.show(l, s.brief(call.Name+" "+call.Arguments)+"\n"+s.brief(outcome))
	if call.Status == store.CallHeld {
		s.advise(call.FollowUp)
	}
}

func (s *Stream) briefing(b store.Briefing) {
	text := strings.Join(strings.Fields(b.Text), " ")
	s.page.show(asideLane("briefing"), Line(orElse(text, "(none from here on)"), briefLength))
}

func (s *Stream) packages(p store.Packages) {
	s.page.show(asideLane("packages"), s.brief(orElse(strings.Join(p.Versions, " "), "(none)")))
	if len(p.Changed) > 0 {
		s.page.show(warningLane, "changed "+strings.Join(p.Changed, ", "))
	}
}

func (s *Stream) compaction(c store.Compaction) {
	s.page.show(asideLane("summary"), fmt.Sprintf("stands in for events 1 to %d in later requests:\n%s", c.Through, s.brief(c.Summary)))
}

// brief returns text on one line, unless all is to be shown.
func (s *Stream) brief(text string) string {
	if s.Full {
		return text
	}
	return Line(text, briefLength)
}

func (s *Stream) speech(id string, speech store.Speech) {
	text := orElse(speech.Text, "(no text)")
	if speech.Status == store.SpeechConfirmed {
		if speech.Hold != "" {
			s.page.show(asideLane("approved"), speech.Hold+by(speech.By))
		}
		if !s.HideSpeech {
			s.page.show(speechLane, text)
		}
		s.page.sentFiles(speechLane, s.Session, cmp.Or(speech.Hold, id), speech.Files)
		return
	}
	l, verdict := heldLane, "not said"
	if speech.Status == store.SpeechRejected {
		l.label, l.margin = "rejected", red
	}
	if speech.Hold != "" {
		verdict += " (" + speech.Hold + by(speech.By) + ")"
	}
	s.page.begin(l)
	s.page.writeStyled(l.margin, Line(verdict+": "+cmp.Or(speech.Reason, "no reason was given"), 0)+"\n")
	s.page.write(text)
	s.page.end()
	s.page.sentFiles(l, s.Session, cmp.Or(speech.Hold, id), speech.Files)
	if speech.Status == store.SpeechHeld {
		s.advise(id)
	}
}

func (s *Stream) advise(hold string) {
	if s.Advise && hold != "" {
		s.page.show(lane{label: "decide", gutter: "·", margin: yellow}, howToDecide(hold))
	}
}

func by(who string) string {
	if who == "" {
		return ""
	}
	return ", by " + Line(who, 0)
}

// How much of a list of files is shown.
const (
	namesShown = 5
	nameLength = 80
)

// names lists the first few of some files on one line, and counts the rest with those that the list had omitted already.
func names(files []string, omitted, most int) string {
	var shown []string
	for _, name := range files[:min(len(files), most)] {
		shown = append(shown, Line(phrase.Quote(name), nameLength))
	}
	if more := len(files) + omitted - len(shown); more > 0 {
		return fmt.Sprintf("%s and %s more", strings.Join(shown, ", "), humanize.Comma(int64(more)))
	}
	return strings.Join(shown, ", ")
}

// folder shows what the workspace begins as a copy of, if anything.
func (s *Stream) folder(folder *store.Folder) {
	if folder == nil {
		return
	}
	line := fmt.Sprintf("a copy of %s: %s", phrase.Quote(folder.Path), phrase.Count(folder.Files, "file"))
	if folder.Git {
		line += ", and .git"
	}
	s.page.show(filesLane, line)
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
		lines = append(lines, fmt.Sprintf("%s (%s)%s", Line(phrase.Quote(a.Name), nameLength), size, howToFetch(s.Session, blobfile.Shown(a).Path)))
	}
	s.page.show(lane{label: "sees", gutter: "╎", margin: dim}, strings.Join(lines, "\n"))
}

func (s *Stream) connections(tried []store.Connection) {
	var lines []string
	for _, c := range tried {
		line := c.Status + " " + c.Host
		if c.Port != 0 {
			line = c.Status + " " + net.JoinHostPort(c.Host, strconv.Itoa(c.Port))
		}
		if c.Reason != "" {
			line += ": " + c.Reason
		}
		lines = append(lines, Line(line, 0))
	}
	s.excerpt(lane{label: "network", gutter: "╎", margin: dim}, strings.Join(lines, "\n"))
}

// sentFiles shows every file that goes with a message, since a person may have to approve them.
func (p *page) sentFiles(l lane, session, id string, files []store.File) {
	var lines []string
	for _, file := range files {
		lines = append(lines, fmt.Sprintf("%s (%s)", reveal(Line(phrase.Quote(file.Path), 0)), humanize.IBytes(uint64(file.Size))))
	}
	if len(lines) > 0 {
		p.show(lane{label: "files", gutter: l.gutter, margin: l.margin}, strings.Join(lines, ", ")+howToFetch(session, id))
	}
}

func howToFetch(session, name string) string {
	if session == "" {
		return ""
	}
	return " · dormouse cp " + Line(phrase.Quote(session+":"+name), 0) + " ."
}
