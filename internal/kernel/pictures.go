package kernel

import (
	"io"
	"path"
)

// A Picture is one that a cell showed, or a PDF. kernel/pictures.py is the other side.
type Picture struct {
	// Name is its file's path in the workspace, if it has one there.
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// ReadPicture returns up to limit bytes of a picture of the kernel's last cell. A cell can put any bytes
// in its place, though none that it could not read itself.
func (k *Kernel) ReadPicture(picture Picture, limit int64) ([]byte, error) {
	tmp, err := k.openTmp()
	if err != nil {
		return nil, err
	}
	defer tmp.Close()
	file, err := openPlain(tmp, path.Join(".shown", picture.Digest))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
