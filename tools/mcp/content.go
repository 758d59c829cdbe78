package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// The SDK drops a whole result if it cannot read one part of its content, as for a kind that is newer than it
// is, and has no way to give the result raw. So each transport passes the server's messages through readable.

const (
	// maxPartField is the longest data, in a part of an unknown kind, that is shown if it looks like base64.
	maxPartField = 2000
	// maxResponseBytes bounds all that a server answers to one request over HTTP.
	maxResponseBytes = 64 << 20
)

// readable returns a message with each part of its content that the SDK cannot read turned into text.
func readable(message []byte) []byte {
	var envelope, result map[string]json.RawMessage
	var parts []json.RawMessage
	if json.Unmarshal(message, &envelope) != nil || json.Unmarshal(envelope["result"], &result) != nil || json.Unmarshal(result["content"], &parts) != nil {
		return message
	}
	changed := false
	for i, part := range parts {
		if json.Unmarshal([]byte(`{"content":[`+string(part)+`]}`), new(sdk.CallToolResult)) != nil {
			parts[i] = encode(&sdk.TextContent{Text: describePart(part)})
			changed = true
		}
	}
	if !changed {
		return message
	}
	result["content"] = encode(parts)
	envelope["result"] = encode(result)
	return append(encode(envelope), '\n')
}

func describePart(part json.RawMessage) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal(part, &fields) == nil {
		for _, key := range []string{"data", "blob"} {
			if data := fields[key]; len(data) > maxPartField && data[0] == '"' && !bytes.ContainsRune(data, ' ') {
				fields[key] = encode("not shown")
				part = encode(fields)
			}
		}
	}
	return "[content of an unknown kind: " + string(encode(part)) + "]"
}

// encode is for values that came from JSON.
func encode(value any) json.RawMessage {
	data, _ := plainjson.Marshal(value)
	return data
}

// makeReadable passes each message in the body of a response through [readable].
func makeReadable(response *http.Response) {
	body := &messages{lines: bufio.NewReader(http.MaxBytesReader(nil, response.Body, maxResponseBytes)), Closer: response.Body}
	body.events = strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
	response.Body, response.ContentLength = body, -1
}

// messages is a body of one message, or of server-sent events that have one each. It only rewrites the
// data of those events, and leaves their meaning to the SDK. A wrapper around the SDK's connection would
// need no such work, but would hide the unexported methods by which that learns the protocol's version.
type messages struct {
	io.Closer
	lines  *bufio.Reader
	events bool

	ready bytes.Buffer
	err   error
}

func (m *messages) Read(p []byte) (int, error) {
	for m.ready.Len() == 0 {
		if m.err != nil {
			return 0, m.err
		}
		if m.events {
			m.readEvent()
			continue
		}
		message, err := io.ReadAll(m.lines)
		m.ready.Write(readable(message))
		m.err = cmp.Or(err, io.EOF)
	}
	return m.ready.Read(p)
}

func (m *messages) readEvent() {
	var data, line []byte
	for m.err == nil {
		line, m.err = m.lines.ReadBytes('\n')
		if more, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(data, more...)
		} else if len(bytes.TrimSpace(line)) > 0 {
			m.ready.Write(line)
		} else {
			break
		}
	}
	for piece := range bytes.Lines(readable(data)) {
		m.ready.WriteString("data:")
		m.ready.Write(piece)
	}
	if m.err == nil {
		m.ready.WriteByte('\n')
	}
}
