package config

import (
	"fmt"
	"os"
	"syscall"
)

// Stamps has, by path, a text that changes whenever a file does. It follows links, and holds none of the content.
type Stamps map[string]string

// The stamps of what is no regular file.
const (
	missing  = "missing"
	notAFile = "not a file"
)

// Now returns the stamps that the same paths have now.
func (s Stamps) Now() Stamps {
	now := Stamps{}
	for path := range s {
		now.add(path)
	}
	return now
}

func (s Stamps) add(path string) {
	switch info, err := os.Stat(path); {
	case err != nil:
		s[path] = missing
	case !info.Mode().IsRegular():
		s[path] = notAFile
	default:
		s[path] = fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano(), info.Mode())
	}
}

// BeingWritten returns the path of a file that some program has open for writing, or "" if none is known to be.
func (s Stamps) BeingWritten() string {
	for path, stamp := range s {
		if stamp != notAFile && hasWriter(path) {
			return path
		}
	}
	return ""
}
