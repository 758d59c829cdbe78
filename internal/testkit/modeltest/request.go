package modeltest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // The formats of pictures.
	_ "image/png"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// The stand-in answers to any model's name. These have rules of their own.
const (
	// Current takes no temperature or top_p, no effort of "none" or "minimal", and no tools on Chat
	// Completions. On the Messages API every model is like it, and refuses a forced tool too.
	Current = "gpt-6.2-sol"
	// Strict takes the options that Current does, and has a name that gives no hint of it.
	Strict = "strict"
	// Blind takes no attachment, and says so in words that do not mention one.
	Blind = "blind"
	// Mistral wants call ids of nine letters or digits, and no user's message straight after a tool's.
	// The rules hold for any name that ends so.
	Mistral = "nemo"
)

// A Request is what a client asked the stand-in, in the same form whichever API it came through. The
// system prompt is the first message, and the labels of attachments are left out.
type Request struct {
	API      API
	Model    string
	Messages []llm.Message
	Tools    []llm.Tool
	Header   http.Header
	Body     []byte
	// Signed counts the blocks of signed reasoning that came back, all of them unchanged.
	Signed int
	// Gone closes if the client goes away before the reply is complete.
	Gone <-chan struct{}

	// binding is what a reply's thinking is bound to.
	binding string
}

// Last returns the newest message.
func (r Request) Last() llm.Message {
	return r.Messages[len(r.Messages)-1]
}

// Attachments returns those of all the messages, in order.
func (r Request) Attachments() (all []llm.Attachment) {
	for _, m := range r.Messages {
		all = append(all, m.Attachments...)
	}
	return all
}

// Field returns a field of the body as JSON, or "" if there is none.
func (r Request) Field(name string) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(r.Body, &fields) // It has been parsed once.
	return string(fields[name])
}

// An unsupportedError is a request that some models take, and this one does not. A client cannot know
// that beforehand, so it fails no test.
type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }

// parse fills r from its body, and reports what the real API would refuse in it.
func (r *Request) parse() error {
	parse := map[API]func() error{Chat: r.parseChat, Responses: r.parseResponses, Messages: r.parseMessages}[r.API]
	if err := parse(); err != nil {
		return err
	}
	if r.Model == "" || len(r.Messages) == 0 {
		return errors.New("a request needs a model and a message")
	}
	if r.Model == Blind && len(r.Attachments()) > 0 {
		return unsupportedError("content must be a string")
	}
	return errors.Join(checkMessages(r.Messages), checkCalls(r.Messages), checkTools(r.Tools))
}

// refuseFields reports the first of these fields that the body has.
func (r *Request) refuseFields(names ...string) error {
	for _, name := range names {
		if r.Field(name) != "" {
			return unsupportedError(fmt.Sprintf("Unsupported parameter: '%s' is not supported with this model.", name))
		}
	}
	return nil
}

// checkOptions applies the rules of OpenAI's current models.
func (r *Request) checkOptions(effort string) error {
	if r.Model != Current && r.Model != Strict {
		return nil
	}
	if effort == "none" || effort == "minimal" {
		return unsupportedError(fmt.Sprintf("Unsupported value: 'reasoning.effort' does not support '%s' with this model.", effort))
	}
	return r.refuseFields("temperature", "top_p")
}

func checkMessages(messages []llm.Message) error {
	for i, m := range messages {
		if strings.TrimSpace(m.Content) == "" && len(m.ToolCalls) == 0 && len(m.Attachments) == 0 {
			return fmt.Errorf("message %d is empty", i)
		}
	}
	return nil
}

var legalName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// checkCalls holds that each tool call has an id of its own and exactly one
// result, before the conversation goes on.
func checkCalls(messages []llm.Message) error {
	seen, open := map[string]bool{}, map[string]bool{}
	for i, m := range messages {
		if m.Role == llm.RoleTool {
			if !open[m.ToolCallID] {
				return fmt.Errorf("message %d answers %q, which is not an open tool call", i, m.ToolCallID)
			}
			delete(open, m.ToolCallID)
			continue
		}
		for id := range open {
			return fmt.Errorf("tool call %q has no result before message %d", id, i)
		}
		for _, call := range m.ToolCalls {
			if call.ID == "" || seen[call.ID] {
				return fmt.Errorf("message %d has a tool call whose id, %q, is empty or used before", i, call.ID)
			}
			if !legalName.MatchString(call.Name) {
				return fmt.Errorf("message %d calls %q, which no tool may be named", i, call.Name)
			}
			seen[call.ID], open[call.ID] = true, true
		}
	}
	for id := range open {
		return fmt.Errorf("tool call %q has no result", id)
	}
	return nil
}

func checkTools(tools []llm.Tool) error {
	for _, tool := range tools {
		var root object
		_ = json.Unmarshal(tool.Parameters, &root) // Anything else has no keywords.
		if root["anyOf"] != nil || root["oneOf"] != nil || root["allOf"] != nil {
			return fmt.Errorf("the schema of %s has a choice at the top level", tool.Name)
		}
		if anyObject(root, lacksItems) {
			return fmt.Errorf("the schema of %s has an array with no items", tool.Name)
		}
	}
	return nil
}

func lacksItems(schema object) bool {
	_, isTuple := schema["items"].([]any)
	return schema["type"] == "array" && (schema["items"] == nil || isTuple)
}

// anyObject reports whether a JSON value holds an object that matches.
func anyObject(value any, matches func(object) bool) bool {
	within := func(v any) bool { return anyObject(v, matches) }
	switch value := value.(type) {
	case object:
		return matches(value) || slices.ContainsFunc(slices.Collect(maps.Values(value)), within)
	case []any:
		return slices.ContainsFunc(value, within)
	}
	return false
}

// parts is a message's content, which each API takes as a string or as a list.
type parts []part

type part struct {
	Type, Text string
	// Chat Completions, and the Responses API, whose image_url is a string.
	ImageURL any `json:"image_url"`
	File     struct {
		Data string `json:"file_data"`
	}
	FileData string `json:"file_data"`
	// The Messages API.
	Source struct {
		MediaType string `json:"media_type"`
		Data      string
	}
	ID, Name, Thinking, Signature string
	Input                         json.RawMessage
	ToolUseID                     string `json:"tool_use_id"`
	Content                       parts
}

func (p *parts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*p = parts{{Type: "text"}}
		return json.Unmarshal(data, &(*p)[0].Text)
	}
	return json.Unmarshal(data, (*[]part)(p))
}

// dataURL returns a part's attachment, or "" if it has none.
func (p part) dataURL() string {
	url, _ := p.ImageURL.(string)
	if inner, ok := p.ImageURL.(object); ok {
		url, _ = inner["url"].(string)
	}
	if p.Source.Data != "" {
		url = "data:" + p.Source.MediaType + ";base64," + p.Source.Data
	}
	return url + p.File.Data + p.FileData
}

// message reads text and attachments. The text before an attachment is its label.
func (p parts) message(role llm.Role) (llm.Message, error) {
	m := llm.Message{Role: role}
	var texts []string
	for _, part := range p {
		if part.dataURL() == "" {
			texts = append(texts, part.Text)
			continue
		}
		attachment, err := decodeAttachment(part.dataURL())
		if err != nil {
			return m, err
		}
		if len(texts) > 0 {
			attachment.Name, texts = texts[len(texts)-1], texts[:len(texts)-1]
		}
		m.Attachments = append(m.Attachments, attachment)
	}
	m.Content = strings.Join(texts, "")
	return m, nil
}

// The strictest of the providers' limits on a picture.
const (
	maxSide    = 2000
	maxEncoded = 5 << 20
)

func decodeAttachment(url string) (a llm.Attachment, err error) {
	mediaType, encoded, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
	a.MediaType = mediaType
	a.Data, err = base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return a, err
	}
	if mediaType == llm.PDF {
		if !bytes.HasSuffix(bytes.TrimSpace(a.Data), []byte("%%EOF")) {
			return a, unsupportedError("The PDF specified was not valid.")
		}
		return a, nil
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(a.Data))
	if err != nil || "image/"+format != mediaType || max(config.Width, config.Height) > maxSide || len(encoded) > maxEncoded {
		return a, fmt.Errorf("a picture is too large, or is no %s", mediaType)
	}
	a.Width, a.Height = config.Width, config.Height
	return a, nil
}
