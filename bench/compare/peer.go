package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// A peer is a Python process that takes orders, as peers/protocol.py describes.
type peer struct {
	heat   *heat
	script string

	process *exec.Cmd
	orders  io.Writer
	ended   chan struct{}
	answers sync.Map // of chan error, by agent
}

// peerScript returns how to start a file in peers/, after the servers that it needs.
func peerScript(name string, servers ...func(*heat, context.Context) error) func(context.Context, *heat) (runner, error) {
	return func(ctx context.Context, h *heat) (runner, error) {
		for _, start := range servers {
			if err := start(h, ctx); err != nil {
				return nil, err
			}
		}
		if err := os.CopyFS(h.folders[0], sources); err != nil {
			return nil, err
		}
		p := &peer{heat: h, script: filepath.Join("peers", name)}
		return p, p.launch()
	}
}

func (p *peer) logPath() string { return filepath.Join(p.heat.folders[0], "peer.log") }

func (p *peer) launch() error {
	h := p.heat
	log, err := os.Create(p.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	p.process = exec.Command(h.python, p.script)
	p.process.Dir, p.process.Stderr = h.folders[0], log
	p.process.Env = append([]string{
		"HOME=" + h.folders[0], "COMPARE_NEEDS=" + string(h.need), "HF_HUB_OFFLINE=1",
		"OPENAI_BASE_URL=" + h.model.baseURL(), "OPENAI_API_KEY=none",
	}, h.env...)
	orders, inErr := p.process.StdinPipe()
	answers, outErr := p.process.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := p.process.Start(); err != nil {
		return err
	}
	p.orders, p.ended = orders, make(chan struct{})
	go p.listen(answers)
	return nil
}

func (p *peer) listen(answers io.Reader) {
	defer close(p.ended)
	for lines := bufio.NewScanner(answers); lines.Scan(); {
		kind, rest, _ := strings.Cut(lines.Text(), " ")
		agent, reason, _ := strings.Cut(rest, " ")
		if kind == "token" {
			p.heat.gotToken()
		} else if answer, ok := p.answers.LoadAndDelete(agent); ok && kind == "done" {
			answer.(chan error) <- nil
		} else if ok {
			answer.(chan error) <- errors.New(reason)
		}
	}
	_ = p.process.Wait() // It ends only by a kill, or with an error in its log.
}

func (p *peer) order(ctx context.Context, verb, agent, prompt string) error {
	answer, ended := make(chan error, 1), p.ended
	p.answers.Store(agent, answer)
	_, _ = fmt.Fprintln(p.orders, verb, agent, prompt) // This fails only if the process has ended.
	select {
	case err := <-answer:
		return err
	case <-ended:
		log, _ := os.ReadFile(p.logPath())
		return fmt.Errorf("its process ended: %s", log[max(0, len(log)-2000):])
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *peer) crash(context.Context) error { return errors.Join(p.Close(), p.launch()) }

func (p *peer) Close() error {
	_ = p.process.Process.Kill() // It may have ended.
	<-p.ended
	return nil
}
