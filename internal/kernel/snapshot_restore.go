package kernel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

var errDamaged = errors.New("a piece of it is missing or corrupt")

// A restoring tells a runner where a snapshot's sections are: in Inline or, if that is empty, in the spool.
type restoring struct {
	Cells    int     `json:"cells"`
	Sections []*span `json:"sections"` // nil for one that is damaged
	Inline   []byte  `json:"inline,omitempty"`
}

type span struct {
	Offset int64 `json:"offset"`
	Size   int64 `json:"size"`
}

// Restore brings a snapshot's variables into a kernel that has run no cell. The notes are sentences
// for the model on what did not come back, and there are none if everything did. A damaged snapshot
// gives a note too. After a *SnapshotError, which means that loading killed or hung Python, the
// kernel is of no more use.
func (k *Kernel) Restore(ctx context.Context, s Snapshot, blobs Blobs) (notes []string, err error) {
	m, intact := s.decode()
	if !intact {
		return allLost(m, "the snapshot is damaged (its manifest cannot be read)"), nil
	}
	if m.Format > snapshotFormat {
		return allLost(m, "another version of dormouse took the snapshot"), nil
	}
	notes, err = k.restore(ctx, m, blobs)
	if errors.Is(err, errDamaged) {
		return allLost(m, fmt.Sprintf("the snapshot is damaged (%s)", errDamaged)), nil
	} else if err != nil {
		return nil, fmt.Errorf("restore kernel %s: %w", k.id, err)
	}
	return notes, nil
}

func (k *Kernel) restore(ctx context.Context, m manifest, blobs Blobs) (notes []string, err error) {
	req := request{Op: "restore", Budget: cmp.Or(k.limits.time, restoreTime).Seconds(), Spool: k.spoolName()}
	if len(m.Sections) == 1 && len(m.Sections[0]) == 1 {
		var data bytes.Buffer // One blob is never too long for a request.
		req.Restoring, err = m.fetch(ctx, blobs, &data)
		req.Restoring.Inline = data.Bytes()
	} else {
		defer k.removeSpool(req.Spool)
		err = k.fillSpool(req.Spool, func(spool io.Writer) (err error) {
			req.Restoring, err = m.fetch(ctx, blobs, spool)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if err := k.awaitPickler(ctx); err != nil {
		return nil, err
	}
	err = k.exchange(ctx, func(c *conn) error {
		r, err := c.call(req, "restored")
		notes = printables(r.Notes)
		return err
	})
	return notes, err
}

// fetch writes the sections end to end. A damaged one costs only the values in it, unless it is the index.
func (m manifest) fetch(ctx context.Context, blobs Blobs, to io.Writer) (restoring, error) {
	r := restoring{Cells: m.Cells, Sections: make([]*span, len(m.Sections))}
	var offset int64
	for i, hashes := range m.Sections {
		size, err := fetchSection(ctx, blobs, hashes, to, maxSnapshotBytes-offset)
		if err == nil {
			r.Sections[i] = &span{Offset: offset, Size: size}
		} else if !errors.Is(err, errDamaged) || i == len(m.Sections)-1 {
			return r, err
		}
		offset += size
	}
	return r, nil
}

func fetchSection(ctx context.Context, blobs Blobs, hashes []string, to io.Writer, room int64) (written int64, _ error) {
	if len(hashes) == 0 {
		return 0, errDamaged
	}
	for _, hash := range hashes {
		data, err := blobs.Get(ctx, hash)
		if err != nil && !errors.Is(err, ErrNoBlob) {
			return written, err
		}
		if err != nil || hashOf(data) != hash || written+int64(len(data)) > room {
			return written, errDamaged
		}
		if _, err := to.Write(data); err != nil {
			return written, err
		}
		written += int64(len(data))
	}
	return written, nil
}

func allLost(m manifest, why string) []string {
	note := "No variable, import or function came back, because " + why + "."
	if len(m.Names) > 0 {
		note += " Lost: `" + printable(strings.Join(m.Names, "`, `")) + "`."
	}
	return []string{note}
}
