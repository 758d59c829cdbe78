package pydantic

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Permits is the path of a data folder, which lists the classes that its owner has named in chain files. A worker
// may import those, since nobody but the owner can write there: not a cell, nor whoever starts a workflow.
type Permits string

func (p Permits) dir() string { return filepath.Join(string(p), "classes") }

// Add permits a class, and returns the key by which a task names it.
func (p Permits) Add(source Source) (key string, _ error) {
	if err := os.MkdirAll(p.dir(), 0o700); err != nil {
		return "", err
	}
	part, err := os.CreateTemp(p.dir(), ".part-")
	if err != nil {
		return "", err
	}
	defer os.Remove(part.Name())
	if err := errors.Join(json.NewEncoder(part).Encode(source), part.Sync(), part.Close()); err != nil {
		return "", err
	}
	return source.key(), os.Rename(part.Name(), filepath.Join(p.dir(), source.key()))
}

// Find returns the class that has a key. The error wraps [fs.ErrNotExist] if there is none.
func (p Permits) Find(key string) (source Source, _ error) {
	if p == "" || !isKey.MatchString(key) {
		return source, fs.ErrNotExist
	}
	data, err := os.ReadFile(filepath.Join(p.dir(), key))
	if err == nil {
		err = json.Unmarshal(data, &source)
	}
	return source, err
}
