package kernel

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"syscall"
)

// A spool is a file that carries a large snapshot between the worker and a runner. It lies in the
// kernel's TMPDIR, where a cell can put anything in its place. kernel/spools.py clears away those
// that a dead worker leaves.

func (k *Kernel) spoolName() string { return ".snapshot." + k.id + "." + rand.Text() }

func (k *Kernel) openTmp() (*os.Root, error) {
	workspace := k.folder.workspace()
	if workspace == "" {
		return nil, ErrGone
	}
	return os.OpenRoot(k.bench.layout.binding(workspace).Tmp)
}

// takeSpool opens a spool and removes its name, so that nothing is left however this process ends.
func (k *Kernel) takeSpool(name string) (*os.File, error) {
	tmp, err := k.openTmp()
	if err != nil {
		return nil, err
	}
	defer tmp.Close()
	defer func() { _ = tmp.Remove(name) }()
	return openPlain(tmp, name)
}

// openPlain opens a regular file that has no other name.
func openPlain(tmp *os.Root, name string) (*os.File, error) {
	named, err := tmp.Lstat(name)
	if err != nil {
		return nil, err
	}
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := tmp.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	opened, err := file.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(named, opened) || opened.Sys().(*syscall.Stat_t).Nlink > 1 {
		return nil, errors.Join(errors.New("it is not a plain file"), err, file.Close())
	}
	return file, nil
}

func (k *Kernel) fillSpool(name string, fill func(io.Writer) error) error {
	tmp, err := k.openTmp()
	if err != nil {
		return err
	}
	defer tmp.Close()
	file, err := tmp.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// checkRoom refuses a spool whose new blobs would take more than room, before any of them is stored.
func (t taken) checkRoom(spool io.ReaderAt, blobs Blobs, room int64) error {
	var total int64
	for _, size := range t.Sizes {
		total += size
	}
	if total <= room {
		return nil
	}
	data := io.NewSectionReader(spool, 0, total)
	for _, size := range t.Sizes {
		for chunk, err := range chunks(data, size) {
			if err != nil {
				return &SnapshotError{Why: "its data cannot be read: " + err.Error()}
			}
			if !blobs.Has(hashOf(chunk)) {
				room -= int64(len(chunk))
			}
			if room < 0 {
				return &SnapshotError{Why: "the disk has too little room for the variables"}
			}
		}
	}
	return nil
}

// removeSpool may fail, because the supervisor removes what is left when the kernel ends.
func (k *Kernel) removeSpool(name string) {
	if tmp, err := k.openTmp(); err == nil {
		defer tmp.Close()
		_ = tmp.Remove(name)
	}
}
