package folder

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // Git names its objects by it.
	"crypto/sha256"
	"encoding/binary"
	"path"
)

// track adds the paths in a git index, and the folders that they are in, to a set. It reports whether it could read the index.
func track(tracked map[string]bool, index []byte) bool {
	names, ok := indexPaths(index, sha1.Size)
	if !ok {
		names, ok = indexPaths(index, sha256.Size)
	}
	for _, name := range names {
		for name = path.Clean(name); !tracked[name]; name = path.Dir(name) {
			tracked[name] = true
		}
	}
	return ok
}

// indexPaths reads versions 2 to 4 of gitformat-index(5). With the wrong size of hash, the lengths of the names do not fit.
func indexPaths(data []byte, hashBytes int) (names []string, ok bool) {
	const (
		headerBytes, statBytes = 12, 40
		extended, lengthMask   = 0x4000, 0xfff
	)
	if len(data) < headerBytes || string(data[:4]) != "DIRC" {
		return nil, false
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	data = data[headerBytes:]
	name := ""
	for range count {
		start := statBytes + hashBytes + 2
		if len(data) < start+2 {
			return nil, false
		}
		flags := binary.BigEndian.Uint16(data[start-2:])
		if flags&extended != 0 {
			start += 2
		}
		shared := 0
		if version == 4 { // A name is the last one, less some bytes, and then its own.
			dropped, size := offsetNumber(data[start:])
			shared = len(name) - dropped
			start += size
		}
		own, _, ended := bytes.Cut(data[start:], []byte{0})
		end := start + len(own) + 1
		if version < 4 {
			end = (end + 7) &^ 7
		}
		if !ended || shared < 0 || end > len(data) || min(shared+len(own), lengthMask) != int(flags&lengthMask) {
			return nil, false
		}
		name = name[:shared] + string(own)
		names = append(names, name)
		data = data[end:]
	}
	return names, 2 <= version && version <= 4
}

// offsetNumber reads git's own kind of varint, in which each further byte also adds one. It stops at four bytes.
func offsetNumber(data []byte) (n, size int) {
	n = -1
	for _, b := range data[:min(len(data), 4)] {
		n = (n+1)<<7 | int(b&0x7f)
		size++
		if b < 0x80 {
			break
		}
	}
	return max(n, 0), size
}
