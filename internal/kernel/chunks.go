package kernel

import (
	"crypto/sha256"
	"encoding/binary"
	"io"
	"iter"
)

const (
	minChunk = 256 << 10
	maxChunk = 1 << 20

	// cutBits makes a cut likely once in 128 KiB, so that few chunks reach maxChunk.
	cutBits = 17
)

// gear gives each byte a fixed random number. Changing it would store every large value once more.
var gear = func() (table [256]uint64) {
	for i := range table {
		sum := sha256.Sum256([]byte{byte(i)})
		table[i] = binary.BigEndian.Uint64(sum[:])
	}
	return table
}()

// chunks reads size bytes, and cuts them where their content says, so that an insertion changes only
// the chunks around it. A chunk is valid until the next one is asked for.
func chunks(r io.Reader, size int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		buffer := make([]byte, min(size, 4*maxChunk))
		var ready []byte
		for unread := size; unread > 0 || len(ready) > 0; {
			if unread > 0 && len(ready) < maxChunk {
				kept := copy(buffer, ready)
				ready = buffer[:min(int64(kept)+unread, int64(len(buffer)))]
				n, err := io.ReadFull(r, ready[kept:])
				if err != nil {
					yield(nil, err)
					return
				}
				unread -= int64(n)
			}
			n := firstCut(ready)
			if !yield(ready[:n], nil) {
				return
			}
			ready = ready[n:]
		}
	}
}

// firstCut returns the length of the chunk that data starts with. The hash rolls: each shift pushes
// out a little of the older bytes, and nothing is left of one after 64.
func firstCut(data []byte) int {
	data = data[:min(len(data), maxChunk)]
	var hash uint64
	for i := minChunk; i < len(data); i++ {
		hash = hash<<1 + gear[data[i]]
		if hash>>(64-cutBits) == 0 {
			return i + 1
		}
	}
	return len(data)
}
