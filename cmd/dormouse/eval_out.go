package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/render"
)

// evalLog keeps the file that --out names. Lines are added as their records end, so that the file
// can be watched, and are put in the input's order at the close.
type evalLog struct {
	cli   *cli
	out   outFile
	cases []*eval.Case
	// others means that the file has results which are no case's.
	others bool
	begun  bool
	file   *os.File // nil for a pipe or a device, which is written only at the close
}

// openEvalLog reads what the file holds, and changes nothing yet.
func (a *cli) openEvalLog(out outFile, trials []*eval.Trial, fresh bool) (*evalLog, error) {
	log := &evalLog{cli: a, out: out, cases: allCases(trials)}
	lines, err := out.contents()
	if err != nil {
		return nil, err
	}
	others, err := eval.Adopt(lines, log.cases)
	if err != nil {
		return nil, usagef("--out: %s: %w: remove it, or name another file", out, err)
	}
	log.others = others > 0
	if fresh {
		for _, c := range log.cases {
			c.Result = nil
		}
	}
	return log, nil
}

// begin leaves the file with the lines of the cases that have ended, and no other.
func (l *evalLog) begin() (err error) {
	if l.begun = l.out.named(); !l.begun || l.out.special() {
		return nil
	}
	if l.others {
		if err := l.cli.setAside(l.out, "results of other settings or records"); err != nil {
			return err
		}
	}
	if err := l.rewrite(); err != nil {
		return err
	}
	l.file, err = os.OpenFile(string(l.out), os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (l *evalLog) add(c *eval.Case) error {
	if l.file == nil {
		return nil
	}
	return render.JSONLine(l.file, c.Line())
}

func (l *evalLog) close() error {
	if l.file != nil {
		return errors.Join(l.file.Close(), l.rewrite())
	}
	if l.begun && l.out.special() {
		return l.rewrite()
	}
	return nil
}

func (l *evalLog) rewrite() error {
	var lines []eval.Line
	for _, c := range l.cases {
		if c.Result != nil || c.Failure != nil {
			lines = append(lines, c.Line())
		}
	}
	if err := l.out.replace(func(w io.Writer) error { return writeLines(w, lines) }); err != nil {
		return fmt.Errorf("write %s: %w", l.out, err)
	}
	return nil
}

func writeLines[T any](w io.Writer, lines []T) error {
	for _, line := range lines {
		if err := render.JSONLine(w, line); err != nil {
			return err
		}
	}
	return nil
}

// special reports whether the file is a pipe, a device, or one that the shell has opened.
func (o outFile) special() bool {
	info, err := os.Stat(string(o))
	return err == nil && (!info.Mode().IsRegular() || o.inherited())
}

// contents returns what writing the file would destroy.
func (o outFile) contents() ([]byte, error) {
	if !o.named() || o.special() {
		return nil, nil
	}
	data, err := os.ReadFile(string(o))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// setAside copies a file that is about to be replaced to the first free name of FILE.1, FILE.2 and so on.
func (a *cli) setAside(o outFile, what string) error {
	data, err := o.contents()
	if err != nil {
		return err
	}
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.%d", o, n)
		file, err := os.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err == nil {
			_, err = file.Write(data)
			err = errors.Join(err, file.Sync(), file.Close())
		}
		if err != nil {
			return fmt.Errorf("keep a copy of %s: %w", o, err)
		}
		a.notef("%s held %s, which are now in %s", o, what, aside)
		return nil
	}
}

// setAsideOtherReplay keeps a copy of a file that holds anything but the start of these lines.
func (a *cli) setAsideOtherReplay(o outFile, lines []replayLine) error {
	var fresh bytes.Buffer
	old, err := o.contents()
	if err = errors.Join(err, writeLines(&fresh, lines)); err != nil || bytes.HasPrefix(fresh.Bytes(), old) {
		return err
	}
	return a.setAside(o, "other contents")
}

// checkOutsideKB refuses output that the next evaluation would take for knowledge.
func (f *evalFlags) checkOutsideKB() error {
	if info, err := os.Stat(f.kb); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // It is a base's name.
	}
	outputs := []outFile{f.out}
	if f.compare {
		outputs = append(outputs, cmp.Or(f.report, "report.html"))
	}
	for _, out := range outputs {
		if inside, err := filepath.Rel(resolved(f.kb), resolved(string(out))); out.named() && err == nil && filepath.IsLocal(inside) {
			return usagef("%s would be inside --kb %s, and so become knowledge: give --out and --report paths outside it", out, f.kb)
		}
	}
	return nil
}

// resolved is a path's one true spelling, also before its file exists.
func resolved(path string) string {
	path, _ = filepath.Abs(path) // It fails only with no working folder, and then so does all else.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}
