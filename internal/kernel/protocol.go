package kernel

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The worker and a supervisor exchange JSON objects, one a line. python/supervisor.py is the other side.
//
// A new build talks to an older kernel only to be rid of it: see [Kernel.Outdated]. For that, the requests
// attach, run, answer, interrupt, ack, watch, snapshot, saved and kill, and their replies, keep their meaning.

const (
	// maxReply leaves room for speech in which every byte needs a six-byte escape.
	maxReply = 8 * MaxSpeech

	// maxSocketPath is the limit on macOS. Linux allows four bytes more.
	maxSocketPath = 103
)

var errHungUp = errors.New("no connection to the kernel")

// A request goes from the worker to a supervisor.
type request struct {
	Op      string         `json:"op"` // one of those in Supervisor._on_request
	Binding *binding       `json:"binding,omitempty"`
	Network *networkPolicy `json:"network,omitempty"`
	Cell    string         `json:"cell,omitempty"`
	Code    string         `json:"code"`
	Check   bool           `json:"check,omitempty"`
	After   string         `json:"after,omitempty"` // the cell whose wait is checked
	Budget  float64        `json:"budget,omitempty"`
	StartBy float64        `json:"start_by,omitempty"` // Unix seconds
	Grace   *float64       `json:"grace,omitempty"`
	Seq     int            `json:"seq,omitempty"`

	Packages cellPackages `json:"packages,omitzero"`
	JobLimit float64      `json:"job_limit,omitempty"` // seconds
	JobsOnly bool         `json:"jobs_only,omitempty"`
	Release  bool         `json:"release,omitempty"`

	// JSON answers a call. It travels as text, so that what Python cannot parse fails the call and not the kernel.
	JSON  string  `json:"json,omitempty"`
	Error *string `json:"error,omitempty"`

	Spool     string     `json:"spool,omitempty"`
	MaxBytes  int64      `json:"max_bytes,omitempty"`
	DiskRoom  int64      `json:"disk_room,omitempty"` // for the spool
	Restoring sectionMap `json:"restoring,omitzero"`
}

// A reply goes from a supervisor to the worker.
type reply struct {
	Op      string      `json:"op"` // alive, call, outcome, taken, restored, or one of those in asError
	Why     string      `json:"why"`
	Call    Call        `json:"call"`
	Outcome wireOutcome `json:"outcome"`

	NeedsPickler bool           `json:"needs_pickler"`
	Taken        snapshotReport `json:"taken"`
	Notes        []string       `json:"notes"`
}

// asError is the meaning of a reply that is not the one wanted.
func (r reply) asError() error {
	switch r.Op {
	case "gone":
		return &goneError{why: printable(r.Why)}
	case "spent":
		return ErrSpent
	case "late":
		return ErrLate
	case "moved_on":
		return ErrMovedOn
	case "failed":
		return &SnapshotError{Why: printable(r.Why)}
	case "used":
		return errors.New("the kernel already has variables")
	default:
		return fmt.Errorf("unexpected %q from the kernel", r.Op)
	}
}

type wireOutcome struct {
	Status Status  `json:"status"`
	Output excerpt `json:"output"`
	Error  excerpt `json:"error"`
	Why    string  `json:"why"`
	Wait   *struct {
		Seconds *float64 `json:"seconds"`
		Reason  string   `json:"reason"`
		Every   float64  `json:"every"`
		ForJobs bool     `json:"for_jobs"`
	} `json:"wait"`
	Value    json.RawMessage `json:"value"`
	Met      bool            `json:"met"`
	Pictures []Picture       `json:"pictures"`
	Notes    []string        `json:"notes"`
	Jobs     wireJobs        `json:"jobs"`
	Ran      float64         `json:"ran"`

	Connections []Connection `json:"connections"`
}

func (w wireOutcome) decode() Outcome {
	o := Outcome{
		Status: w.Status,
		Output: w.Output.String(),
		Error:  w.Error.String(),
		Why:    printable(w.Why),
		Value:  w.Value,
		Met:    w.Met,
		Notes:  printables(w.Notes),
		Jobs:   w.Jobs.decode(),
		Ran:    duration(w.Ran),
	}
	for _, picture := range w.Pictures {
		o.Pictures = append(o.Pictures, Picture{Name: printable(picture.Name), Digest: picture.Digest})
	}
	for _, c := range w.Connections {
		o.Connections = append(o.Connections, c.printable())
	}
	if w.Wait != nil {
		o.Wait = &Wait{Reason: printable(w.Wait.Reason), Every: duration(w.Wait.Every), ForJobs: w.Wait.ForJobs}
		if w.Wait.Seconds != nil {
			o.Wait.For = new(duration(*w.Wait.Seconds))
		}
	}
	return o
}

func printables(texts []string) (clean []string) {
	for _, text := range texts {
		clean = append(clean, printable(text))
	}
	return clean
}

func duration(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Microsecond)
}

// A conn is a connection to a supervisor. It carries one exchange at a time.
type conn struct {
	socket net.Conn
	lines  *bufio.Scanner
}

func dial(ctx context.Context, path string) (*conn, error) {
	if len(path) > maxSocketPath {
		// A socket's address is short, but it may lead through a link to a path of any length.
		dir, err := os.MkdirTemp("/tmp", "dormouse-")
		if err != nil {
			return nil, fmt.Errorf("shorten the path %s: %w; choose a shorter --data-dir", path, err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		link := filepath.Join(dir, "socket")
		if err := os.Symlink(path, link); err != nil {
			return nil, fmt.Errorf("shorten the path %s: %w; choose a shorter --data-dir", path, err)
		}
		path = link
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	lines := bufio.NewScanner(socket)
	lines.Buffer(nil, maxReply)
	lines.Split(scanWholeLines)
	return &conn{socket: socket, lines: lines}, nil
}

// scanWholeLines drops the half line that a supervisor leaves when it dies in the middle of a reply.
func scanWholeLines(data []byte, _ bool) (int, []byte, error) {
	return bufio.ScanLines(data, false)
}

func (c *conn) send(req request) error {
	line, err := json.Marshal(req)
	if err != nil {
		return fmt.Errorf("encode %q for the kernel: %w", req.Op, err)
	}
	if _, err := c.socket.Write(append(line, '\n')); err != nil {
		return fmt.Errorf("%w: %w", errHungUp, err)
	}
	return nil
}

func (c *conn) receive() (reply, error) {
	var r reply
	if !c.lines.Scan() {
		return r, fmt.Errorf("%w: %w", errHungUp, cmp.Or(c.lines.Err(), io.EOF))
	}
	if err := json.Unmarshal(c.lines.Bytes(), &r); err != nil {
		return r, fmt.Errorf("decode the kernel's reply: %w", err)
	}
	return r, nil
}

// call sends a request that has one reply, which is an error unless it is the one wanted.
func (c *conn) call(req request, want string) (reply, error) {
	if err := c.send(req); err != nil {
		return reply{}, err
	}
	r, err := c.receive()
	if err == nil && r.Op != want {
		err = r.asError()
	}
	return r, err
}

func (c *conn) close() { _ = c.socket.Close() }
