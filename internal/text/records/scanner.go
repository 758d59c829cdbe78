package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

// eof stands for the byte after the last.
const eof = -1

// scanner reads bytes, counts lines, and keeps the text of the row under way.
//
// The readers in encoding/json and encoding/csv would not do: they hold a row of any size, and cannot
// go on past one that is bad.
type scanner struct {
	reader *bufio.Reader
	line   int
	// indent counts the blanks that start this line, and blank says that it has had nothing else.
	indent int
	blank  bool

	text  []byte
	limit int
	// over means that text has stopped growing at the limit.
	over bool
	// taken counts the row's bytes, kept or not.
	taken int
	// err is why the input ended early.
	err error
}

func newScanner(reader *bufio.Reader) *scanner {
	return &scanner{reader: reader, line: 1, blank: true, limit: maxRowBytes}
}

// begin starts the text of a row.
func (s *scanner) begin() { s.text, s.over, s.taken = s.text[:0], false, 0 }

func (s *scanner) tooLarge() error {
	return fmt.Errorf("the row is over the limit of %d bytes: split it into several", s.limit)
}

func (s *scanner) peek() int {
	if s.taken > maxSkippedBytes {
		s.err = fmt.Errorf("line %d: %w", s.line, s.tooLarge())
		return eof
	}
	next, err := s.reader.Peek(1)
	if err == nil {
		return int(next[0])
	}
	if !errors.Is(err, io.EOF) {
		s.err = err
	}
	return eof
}

// take returns the next byte, and adds it to the text.
func (s *scanner) take() int {
	b := s.peek()
	switch {
	case b == eof:
		return eof
	case b == '\n':
		s.line++
		s.indent, s.blank = 0, true
	case s.blank && (b == ' ' || b == '\t'):
		s.indent++
	default:
		s.blank = false
	}
	s.keep([]byte{byte(b)})
	return b
}

// at reports whether the next byte is one of set.
func (s *scanner) at(set string) bool {
	b := s.peek()
	return b != eof && strings.IndexByte(set, byte(b)) >= 0
}

func (s *scanner) takeWhile(set string) {
	for s.at(set) {
		s.take()
	}
}

// takeUntil stops before a byte of set, or at the end of the input.
func (s *scanner) takeUntil(set string) {
	for !s.at(set) && s.take() != eof {
		if s.blank {
			continue
		}
		// Within a line there is nothing to count, so all that is buffered can go at once.
		run, _ := s.reader.Peek(s.reader.Buffered())
		if end := bytes.IndexAny(run, set+"\n"); end >= 0 {
			run = run[:end]
		}
		s.keep(run)
	}
}

// keep moves bytes that have been peeked at to the text.
func (s *scanner) keep(peeked []byte) {
	s.over = s.over || len(s.text)+len(peeked) > s.limit
	if !s.over {
		s.text = append(s.text, peeked...)
	}
	s.taken += len(peeked)
	_, _ = s.reader.Discard(len(peeked))
}
