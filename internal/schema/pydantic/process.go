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
	"syscall"
	"time"
)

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
		p.hangUp()
		return nil, err
	}
	return p, nil
}

// ask sends a request, and reads its answer. After an error the process is of no more use. Work and mend are
// for the message, should it take too long.
func (p *process) ask(ctx context.Context, request, answer any, work, mend string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("%s took more than %.0f seconds: %s", work, timeLimit.Seconds(), mend))
	defer cancel()
	spared := context.AfterFunc(ctx, p.hangUp)
	answered := json.NewEncoder(p.requests).Encode(request) == nil && p.lines.Scan()
	switch {
	case !spared():
		return context.Cause(ctx)
	case !answered:
		return cmp.Or(p.lines.Err(), errEnded)
	}
	return json.Unmarshal(p.lines.Bytes(), answer)
}

func (p *process) hangUp() {
	_ = p.requests.Close()
	_ = p.answers.Close()
}

// stop ends the process, with any that its module started.
func (p *process) stop() {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // It may have ended by itself.
	p.hangUp()
	_ = p.cmd.Wait() // Its state is all that matters.
}
