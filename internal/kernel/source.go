package kernel

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// kernelPackage is the name under which Python imports the python folder. No cell will want it.
const kernelPackage = "_dormouse"

//go:embed python/*.py
var embedded embed.FS

// unpack writes the kernel's source into the data folder, whole or not at all. The folder is named
// for its content, so a new build never changes the files under a kernel that an old one started.
func (w *Workbench) unpack() (string, error) {
	files, err := fs.Sub(embedded, "python")
	if err != nil {
		return "", err
	}
	digest, err := digestOf(files)
	if err != nil {
		return "", err
	}
	dir := w.layout.source(digest)
	intact := func() bool {
		found, err := digestOf(os.DirFS(filepath.Join(dir, kernelPackage)))
		return err == nil && found == digest
	}
	if _, err := os.Stat(dir); err == nil {
		if intact() {
			return dir, nil
		}
		if err := os.RemoveAll(dir); err != nil { // A power cut can leave new files empty.
			return "", err
		}
	}

	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := os.CopyFS(filepath.Join(draft, kernelPackage), files); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !intact() { // another Start may have won
		return "", err
	}
	return dir, nil
}

func digestOf(files fs.FS) (string, error) {
	names, err := fs.Glob(files, "*.py")
	if err != nil {
		return "", err
	}
	var all []byte
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return "", err
		}
		all = fmt.Appendf(all, "%s\x00%s\x00", name, text)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(all)), nil
}
