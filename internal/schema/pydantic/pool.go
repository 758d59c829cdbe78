package pydantic

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// idleTime is how long a Python is kept for the next reply.
const idleTime = 30 * time.Second

// A Pool runs validators. It keeps a Python for each class that is in use, so that a batch pays for one
// import. The zero value is ready.
type Pool struct {
	slots sync.Map // It has a *slot for the key of each Source.
}

// A slot serves one class, and one caller at a time.
type slot struct {
	busy    chan struct{}
	process *process
	idle    *time.Timer
}

// Load is [Describe], after which validators are those of the module as it is now.
func (p *Pool) Load(ctx context.Context, source Source) (described Description, _ error) {
	err := p.use(ctx, source, func(s *slot) (err error) {
		s.clear()
		s.process, described, err = start(ctx, source)
		if described.Validators == "" {
			s.clear()
		}
		return err
	})
	return described, err
}

// Verdict is what a class makes of a value. One of its fields is set.
type Verdict struct {
	// Value is the JSON, as validators may have changed it.
	Value string
	// Problem says why it was refused, for a model to read.
	Problem string
}

// Validate gives a class some JSON. An error means that the class could not judge it.
func (p *Pool) Validate(ctx context.Context, source Source, value string) (verdict Verdict, _ error) {
	err := p.use(ctx, source, func(s *slot) (err error) {
		if s.process == nil {
			s.process, _, err = start(ctx, source)
			if err != nil {
				return err
			}
		}
		asked := s.process
		err = asked.ask(ctx, value, &verdict, "its validators", "make them quicker")
		if err == nil {
			return nil
		}
		s.clear()
		if errors.Is(err, errEnded) {
			err = fmt.Errorf("its validators %w (%s): fix them", err, asked.cmd.ProcessState)
		}
		return source.wrap(err)
	})
	return verdict, err
}

func (p *Pool) use(ctx context.Context, source Source, work func(*slot) error) error {
	found, _ := p.slots.LoadOrStore(source.key(), &slot{busy: make(chan struct{}, 1)})
	s := found.(*slot)
	select {
	case s.busy <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-s.busy }()
	if s.idle == nil {
		s.idle = time.AfterFunc(idleTime, s.stopIfIdle)
	}
	defer s.idle.Reset(idleTime)
	return work(s)
}

// stopIfIdle ends the Python unless it is at work. Work sets the timer again when it ends.
func (s *slot) stopIfIdle() {
	select {
	case s.busy <- struct{}{}:
		s.clear()
		<-s.busy
	default:
	}
}

func (s *slot) clear() {
	if s.process != nil {
		s.process.stop()
	}
	s.process = nil
}

const (
	// timeLimit is for the import, and for each reply's validators.
	timeLimit      = 60 * time.Second
	maxAnswerBytes = 64 << 20
)

//go:embed result_class.py
var script string

// A process is a Python that has imported one class. It has pipes of its own for requests and answers, each
// a line of JSON, so that nothing a module prints can be taken for an answer.
type process struct {
	cmd               *exec.Cmd
	requests, answers *os.File
	lines             *bufio.Scanner
}

var errEnded = errors.New("ended with no answer")

// start imports a class.
func start(ctx context.Context, source Source) (*process, Description, error) {
	if err := source.check(); err != nil {
		return nil, Description{}, err
	}
	p, err := launch(source.Python)
	if err != nil {
		return nil, Description{}, source.wrap(fmt.Errorf("%w: install Python, or give result_schema in place of the class", err))
	}
	var answer struct {
		Description
		Error string
	}
	err = p.ask(ctx, source, &answer, "importing it", "move the class to a lighter module")
	if err == nil && answer.Error == "" {
		return p, answer.Description, nil
	}
	p.stop()
	if errors.Is(err, errEnded) {
		err = fmt.Errorf("%s %w (%s): check that `import %s` works in it", source.Python, err, p.cmd.ProcessState, source.Module)
	}
	return nil, Description{}, source.wrap(cmp.Or(err, errors.New(answer.Error)))
}

func launch(python string) (*process, error) {
	theirRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirRequests.Close()
	answers, theirAnswers, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer theirAnswers.Close()
	p := &process{cmd: exec.Command(python, "-B", "-c", script), requests: requests, answers: answers, lines: bufio.NewScanner(answers)}
	p.lines.Buffer(nil, maxAnswerBytes)
	p.cmd.ExtraFiles = []*os.File{theirRequests, theirAnswers}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		p.closePipes()
		return nil, err
	}
	return p, nil
}

// ask sends a request, and reads its answer. After an error the process is of no more use. Work and advice are
// for the message, should it take too long.
func (p *process) ask(ctx context.Context, request, answer any, work, advice string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("%s took more than %.0f seconds: %s", work, timeLimit.Seconds(), advice))
	defer cancel()
	stopWatching := context.AfterFunc(ctx, p.closePipes)
	answered := json.NewEncoder(p.requests).Encode(request) == nil && p.lines.Scan()
	switch {
	case !stopWatching():
		return context.Cause(ctx)
	case !answered:
		return cmp.Or(p.lines.Err(), errEnded)
	}
	return json.Unmarshal(p.lines.Bytes(), answer)
}

func (p *process) closePipes() {
	_ = p.requests.Close()
	_ = p.answers.Close()
}

// stop ends the process, with any that its module started.
func (p *process) stop() {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // It may have ended by itself.
	p.closePipes()
	_ = p.cmd.Wait() // Its state is all that matters.
}
