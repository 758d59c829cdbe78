package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// MaxMessageBytes is the most that the model is shown of one text. The store keeps all of it, and the
	// workspace gets all of a prompt or a wake.
	MaxMessageBytes = 200 << 10
	// recentCells is how far back runtime.inspect looks.
	recentCells   = 20
	eventsPerPage = 500
)

// transcript is what a session's events add up to. It is a value: applying an event to one copy
// changes nothing that another can see, as long as only the newest copy is ever extended.
type transcript struct {
	head int64

	// messages is the conversation as the model reads it, and infos has an entry for each message.
	messages []llm.Message
	infos    []messageInfo
	// digest is a hash of the messages. It is built up one by one, so that a step hashes only what is new.
	digest [sha256.Size]byte
	// estimatedTokens is the size of all the messages.
	estimatedTokens int
	// countedTokens is the size of the last response's request as the provider counted it, or 0 if it did not say.
	// uncountedTokens estimates the messages since.
	countedTokens, uncountedTokens int
	// compacted is the latest compaction, which the first messages stand for.
	compacted store.Compaction
	briefing  store.Briefing
	// messageContext is that of the latest message that had one.
	messageContext api.Context
	// packages are the session's, and approved are those that a person has allowed since.
	packages store.Packages
	approved []string
	// handedIn lists the files that came with messages.
	handedIn []carried.HandedIn
	// folder is what the workspace began as a copy of, or nil. It came with the message whose Seq is folderSeq.
	folder    *store.Folder
	folderSeq int64

	// responseID and responseSeq name the last response.
	responseID  string
	responseSeq int64
	// author is the model that wrote the last response, and every one from the event authorSince on.
	author      store.Route
	authorSince int64
	// failures holds the kind of each request that has failed since the last message or response.
	failures []string

	// open holds the last response's calls that have no result yet, in order.
	open []modelCall
	// speech is what the first open call said. Speech is committed just ahead of its cell's result.
	speech []receipt
	// notices are for the model to read beside its next cell's result.
	notices []string
	jobs    jobs
	// sleep is the wait that nothing has ended yet, if there is one.
	sleep *Sleep
	// finished means that the last cell called runtime.finish.
	finished bool

	// recent holds the latest cells, whether or not they reached a kernel.
	recent []cellSummary
	// last is the latest cell that reached a kernel.
	last sentCell
	// forgotten is the Seq of the latest cell that reached a kernel and is not in recent.
	forgotten int64
}

// messageInfo is what a transcript knows of a message besides its text.
type messageInfo struct {
	seq int64
	// tokens is what the message costs a compaction that keeps it. An attachment counts only once the model
	// has answered it, or a large one would be summarised before it was ever seen.
	tokens int
	prompt bool
}

// modelCall is the model's call of the python tool, and its place in the transcript.
type modelCall struct {
	store.ToolCall
	response string
	step     int
	index    int
}

func executionID(response string, index int) string { return store.ExecutionID(response, index) }

func (c modelCall) executionID() string { return executionID(c.response, c.index) }

// cellSummary is what runtime.inspect tells of an earlier cell.
type cellSummary struct {
	ID     string             `json:"execution_id"`
	At     string             `json:"at"`
	Status store.ResultStatus `json:"status"`
	Speech []receipt          `json:"speech"`
	Step   int                `json:"step"`
	// Code is the start of the cell.
	Code string `json:"code"`

	// seq is the Seq of the cell's result, or 0 if the cell never reached a kernel.
	seq int64
}

// sentCell is a cell that reached a kernel. Seq is that of its result.
type sentCell struct {
	ID     string `json:"id"`
	Kernel string `json:"kernel"`
	Seq    int64  `json:"seq"`
	// Lost means that nobody saw it end, or that its kernel has since been given up for gone.
	Lost bool `json:"lost,omitempty"`
}

// Sleep is a wait that a cell asked for.
type Sleep struct {
	// Execution is the cell's execution id.
	Execution string `json:"execution_id"`
	store.Wait
}

func (t *transcript) apply(event store.Event) {
	t.head = event.Seq
	info := messageInfo{seq: event.Seq}
	switch body := event.Body.(type) {
	case store.UserMessage:
		t.applyMessage(body)
		info.prompt = body.Source == store.SourcePrompt
	case store.ModelResponse:
		t.applyResponse(event.ID, body)
	case store.RequestUsage:
		t.applyUsage(body)
	case store.Speech:
		t.applySpeech(event.ID, body)
	case store.ToolResult:
		t.applyResult(event.At, body)
	case store.Briefing:
		t.briefing = body
	case store.HostCall:
		if approved := approvedPackages(body); len(approved) > 0 {
			t.approved = requirement.Merge(t.approved, approved)
		}
	case store.Packages:
		t.approved = without(t.approved, body.Approved)
		t.packages = store.Packages{Requested: body.Requested, Given: body.Given, Versions: body.Versions, Python: body.Python}
	case store.Notice:
		t.notices = slices.Concat(t.notices, body.Notes)
	case store.Jobs:
		t.applyJobs(body)
	case store.Compaction:
		t.applyCompaction(body)
	}
	if message, shown := Message(event); shown {
		t.add(message, info)
	}
}

func (t *transcript) applyMessage(message store.UserMessage) {
	t.sleep = nil
	t.failures = nil
	t.finished = false
	t.messageContext = cmp.Or(message.Context, t.messageContext)
	if message.Source == store.SourceJob {
		t.jobs = jobs{Running: t.jobs.Running}
	}
	if message.Folder != nil {
		t.folder, t.folderSeq = message.Folder, t.head
	}
	if len(message.Files) > 0 {
		t.handedIn = append(t.handedIn, carried.HandedIn{Seq: t.head, Files: message.Files})
	}
}

func (t *transcript) applyResponse(id string, response store.ModelResponse) {
	t.sleep = nil
	t.failures = nil
	t.responseID, t.responseSeq = id, t.head
	t.countedTokens, t.uncountedTokens = 0, 0
	t.open = nil
	for i, toolCall := range response.ToolCalls {
		t.open = append(t.open, modelCall{toolCall, id, response.Step, i})
	}
}

func (t *transcript) applyUsage(request store.RequestUsage) {
	if request.ErrorKind != "" {
		t.failures = append(t.failures, request.ErrorKind)
	}
	if t.responseID == "" || request.ResponseEventID != t.responseID {
		return
	}
	if request.Usage != nil {
		t.countedTokens = int(request.Usage.InputTokens)
	}
	if request.Route != t.author {
		t.author, t.authorSince = request.Route, t.responseSeq
	}
}

func (t *transcript) applySpeech(id string, speech store.Speech) {
	said := receipt{ID: cmp.Or(speech.Hold, id), Status: speech.Status, Reason: speech.Reason, Text: job.Clip(speech.Text, 500)}
	if speech.Hold == "" {
		t.speech = append(t.speech, said)
		return
	}
	// This is the verdict on held speech, and it replaces the receipt that the cell got.
	t.recent = slices.Clone(t.recent) // Other copies of the transcript share it.
	for i, cell := range t.recent {
		if j := slices.IndexFunc(cell.Speech, func(r receipt) bool { return r.ID == said.ID }); j >= 0 {
			t.recent[i].Speech = slices.Clone(cell.Speech)
			t.recent[i].Speech[j] = said
		}
	}
}

func (t *transcript) applyResult(at time.Time, result store.ToolResult) {
	cell := cellSummary{ID: result.ExecutionID, At: instant(at), Status: result.Status, Speech: append([]receipt{}, t.speech...)}
	t.speech = nil
	if len(t.open) > 0 {
		code, _ := parseCall(t.open[0].ToolCall)
		cell.Step, cell.Code = t.open[0].step, firstLine(code)
		t.open = t.open[1:]
	}
	if result.Wait != nil {
		t.sleep = &Sleep{result.ExecutionID, *result.Wait}
	}
	if result.Output != "" {
		t.finished = true
	}
	if result.Kernel != "" {
		cell.seq = t.head
		t.last = sentCell{ID: result.ExecutionID, Kernel: result.Kernel, Seq: t.head, Lost: result.Status == store.ResultUnknown}
		t.notices = nil
	}
	t.recent = append(t.recent, cell)
	if len(t.recent) > recentCells {
		t.forgotten = max(t.forgotten, t.recent[0].seq)
		t.recent = t.recent[1:]
	}
}

func (t *transcript) add(message llm.Message, info messageInfo) {
	if message.Role == llm.RoleAssistant {
		t.countAnsweredAttachments()
	}
	size := tokens.Message(message)
	info.tokens = size - tokens.Attachments([]llm.Message{message})
	t.messages = append(t.messages, message)
	t.infos = append(t.infos, info)
	t.estimatedTokens += size
	t.uncountedTokens += size
	t.digest = extendDigest(t.digest, message)
}

// countAnsweredAttachments adds to t.infos the tokens of the attachments that have come since the last response.
func (t *transcript) countAnsweredAttachments() {
	first := t.firstUnanswered()
	if !attachment.In(t.messages[first:]) {
		return
	}
	t.infos = slices.Clone(t.infos) // Other copies of the transcript share it.
	for i := first; i < len(t.infos); i++ {
		t.infos[i].tokens = tokens.Message(t.messages[i])
	}
}

// extendDigest hashes a message onto the digest of those before it.
func extendDigest(digest [sha256.Size]byte, m llm.Message) [sha256.Size]byte {
	fields := []string{string(m.Role), m.Content, m.Reasoning, m.ToolCallID, string(m.Extra)}
	for _, call := range m.ToolCalls {
		fields = append(fields, call.ID, call.Name, call.Arguments, string(call.Extra))
	}
	for _, a := range m.Attachments {
		fields = append(fields, a.SHA256)
	}
	data := digest[:]
	for _, field := range fields {
		data = fmt.Appendf(data, "%d:%s", len(field), field)
	}
	return sha256.Sum256(data)
}

// owesResponse reports whether the model has anything to answer.
func (t *transcript) owesResponse() bool {
	return !t.finished && len(t.messages) > 0 && t.messages[len(t.messages)-1].Role != llm.RoleAssistant
}

// messagesFor returns the messages for a model. It gets back only the reasoning that it has written itself since
// the session last changed to it.
func (t *transcript) messagesFor(route store.Route) []llm.Message {
	messages := slices.Clone(t.messages)
	for i, m := range messages {
		if m.Role == llm.RoleAssistant && (route != t.author || t.infos[i].seq < t.authorSince) {
			messages[i] = m.WithoutReasoning()
		}
	}
	return messages
}

// unanswered returns those of the named attachments that have come since the last response.
func (t *transcript) unanswered(names []string) (fresh []string) {
	for _, m := range t.messages[t.firstUnanswered():] {
		for _, a := range m.Attachments {
			if slices.Contains(names, a.Name) {
				fresh = append(fresh, a.Name)
			}
		}
	}
	return fresh
}

// firstUnanswered returns the index of the message after the last response.
func (t *transcript) firstUnanswered() int {
	first := len(t.messages)
	for first > 0 && t.messages[first-1].Role != llm.RoleAssistant {
		first--
	}
	return first
}

func (t *transcript) hasCallID(id string) bool {
	return slices.ContainsFunc(t.messages, func(m llm.Message) bool { return m.ToolCallID == id })
}

// handedInAfter returns the files that came with the messages after an event.
func (t *transcript) handedInAfter(seq int64) (files []store.File) {
	for _, handed := range t.handedIn {
		if handed.Seq > seq {
			files = append(files, handed.Files...)
		}
	}
	return files
}

// cellsAfter names, for the model, the cells that ran or may have run after an event. It is empty if none did.
func (t *transcript) cellsAfter(seq int64) string {
	var cells []string
	if t.forgotten > seq {
		cells = append(cells, "some earlier ones")
	}
	for _, cell := range t.recent {
		if cell.seq > seq {
			cells = append(cells, fmt.Sprintf("step %d `%s`", cell.Step, cell.Code))
		}
	}
	return strings.Join(cells, "; ")
}

// A cachedTranscript can be behind, but never wrong, because events never change.
type cachedTranscript struct {
	mu sync.Mutex
	transcript
}

// readTranscript returns the session's transcript as of its head. A session that is not cached is read from its latest
// compaction, which holds all that the events before it add up to.
func (a *Agent) readTranscript(ctx context.Context, row store.Session) (transcript, error) {
	entry, ok := a.transcripts.Get(row.ID)
	if !ok {
		entry = new(cachedTranscript)
		a.transcripts.Add(row.ID, entry)
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.head > row.Head {
		return transcript{}, store.ErrConflict
	}
	if entry.head == 0 || entry.head < row.Pruned {
		start, err := a.startOf(ctx, row)
		if err != nil {
			return transcript{}, err
		}
		entry.transcript = transcript{head: start}
	}
	start := entry.head
	if err := a.eachEvent(ctx, row.Name, start, row.Head, entry.extend); err != nil {
		return transcript{}, err
	}
	if entry.head < row.Head {
		entry.transcript = transcript{} // It may have stopped short of the compaction that completes it.
		return transcript{}, fmt.Errorf("the events after %d have been pruned meanwhile: %w", start, store.ErrConflict)
	}
	return entry.transcript, nil
}

// startOf returns the Seq of the last event that a worker need not read.
func (a *Agent) startOf(ctx context.Context, row store.Session) (int64, error) {
	start, checkpoint := row.Pruned, row.Settings.Checkpoint
	if checkpoint == 0 || checkpoint > row.Head {
		return start, nil
	}
	err := a.eachEvent(ctx, row.Name, checkpoint-1, checkpoint, func(event store.Event) {
		if compaction, ok := event.Body.(store.Compaction); ok {
			start = max(start, compaction.Through)
		}
	})
	return start, err
}

// extend applies an event if it is the next.
func (t *transcript) extend(event store.Event) {
	if event.Seq == t.head+1 {
		t.apply(event)
	}
}

// extendTranscript applies events that were just committed, to save reading them back.
func (a *Agent) extendTranscript(sessionID string, events []store.Event) {
	entry, ok := a.transcripts.Get(sessionID)
	if !ok {
		return
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	for _, event := range events {
		entry.extend(event)
	}
}

// eachEvent visits the events above after, up to and including through, that have not been pruned.
func (a *Agent) eachEvent(ctx context.Context, session string, after, through int64, visit func(store.Event)) error {
	for after < through {
		page, err := a.Store.Events(ctx, session, after, int(min(through-after, eventsPerPage)))
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return fmt.Errorf("the transcript ends at event %d of %d: %w", after, through, store.ErrConflict)
		}
		for _, event := range page {
			if event.Seq <= through {
				visit(event)
			}
		}
		after = page[len(page)-1].Seq
	}
	return nil
}
