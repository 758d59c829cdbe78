package folder

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1" //nolint:gosec // Git names its objects by it.
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/bluekeyes/go-gitdiff/gitdiff"
	"github.com/rogpeppe/go-internal/diff"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// maxPatchedBytes is the largest file that a patch holds, as both versions must fit in memory.
const maxPatchedBytes = 256 << 20

// Patch writes the changes as git diff --binary would. With onlyUTF8, text in any other encoding is written as
// binary. Each line of omitted names a file that is too large for it.
func (c Changes) Patch(ctx context.Context, w io.Writer, onlyUTF8 bool) (omitted []string, _ error) {
	for _, change := range c.List {
		if change.Old != nil && change.Old.Size > maxPatchedBytes || change.New != nil && change.New.Size > maxPatchedBytes {
			omitted = append(omitted, fmt.Sprintf("%s (it is past the limit of %d MiB for a diff, but apply takes it)", change.Path, maxPatchedBytes>>20))
			continue
		}
		before, err := load(ctx, change.Old, c.copy.readStored)
		if err != nil {
			return nil, err
		}
		after, err := load(ctx, change.New, c.copy.readNow)
		if err != nil {
			return nil, err
		}
		p := patcher{onlyUTF8: onlyUTF8}
		name := c.copy.origin.Prefix + change.Path // In a subfolder, git apply silently skips a path that does not start at the root.
		if change.Old != nil && change.New != nil && workspace.IsLink(*change.Old) != workspace.IsLink(*change.New) {
			p.file(name, before, side{})
			before = side{}
		}
		p.file(name, before, after)
		if _, err := p.WriteTo(w); err != nil {
			return nil, err
		}
	}
	return omitted, nil
}

// A side is one version of a file. Its mode is 0 if there is no file.
type side struct {
	mode    int
	content []byte
}

func load(ctx context.Context, file *store.File, read func(context.Context, store.File, io.Writer) error) (side, error) {
	switch {
	case file == nil:
		return side{}, nil
	case workspace.IsLink(*file):
		return side{modeLink, []byte(file.Link)}, nil
	}
	var content bytes.Buffer
	err := read(ctx, *file, &content)
	return side{gitMode(*file), content.Bytes()}, err
}

// id is the name of git's object for the version.
func (s side) id() string {
	if s.mode == 0 {
		return strings.Repeat("0", 2*sha1.Size)
	}
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(s.content)), s.content...))) //nolint:gosec // As above.
}

type patcher struct {
	bytes.Buffer
	onlyUTF8 bool
}

func (p *patcher) file(name string, before, after side) {
	from, to := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(p, "diff --git %s %s\n", from, to)
	mode := ""
	switch {
	case before.mode == 0:
		from = "/dev/null"
		fmt.Fprintf(p, "new file mode %o\n", after.mode)
	case after.mode == 0:
		to = "/dev/null"
		fmt.Fprintf(p, "deleted file mode %o\n", before.mode)
	case before.mode != after.mode:
		fmt.Fprintf(p, "old mode %o\nnew mode %o\n", before.mode, after.mode)
	default:
		mode = fmt.Sprintf(" %o", after.mode)
	}
	oldID, newID := before.id(), after.id()
	switch {
	case oldID == newID:
	case p.isBinary(before) || p.isBinary(after):
		fmt.Fprintf(p, "index %s..%s%s\nGIT binary patch\n%s%s", oldID, newID, mode, literal(after.content), literal(before.content))
	default:
		_, hunks, _ := bytes.Cut(diff.Diff(from, before.content, to, after.content), []byte("\n")) // Its first line is its own header.
		fmt.Fprintf(p, "index %.7s..%.7s%s\n%s", oldID, newID, mode, hunks)
	}
}

func (p *patcher) isBinary(s side) bool {
	return bytes.IndexByte(s.content, 0) >= 0 || p.onlyUTF8 && !utf8.Valid(s.content)
}

func literal(content []byte) *gitdiff.BinaryFragment {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write(content) // A buffer takes all.
	_ = w.Close()
	return &gitdiff.BinaryFragment{Method: gitdiff.BinaryPatchLiteral, Size: int64(len(content)), RawData: packed.Bytes()}
}

// quote writes a name as git does, and also quotes one with a space, which patch(1) would take for its end.
func quote(name string) string {
	var quoted []byte
	for _, b := range []byte(name) {
		switch {
		case b == '"' || b == '\\':
			quoted = append(quoted, '\\', b)
		case b < ' ' || b > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		default:
			quoted = append(quoted, b)
		}
	}
	if len(quoted) == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + string(quoted) + `"`
}
