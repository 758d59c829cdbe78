package prompt

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/prompt/internal/chat"
)

// maxFileBytes is the size of the largest file that a [Folder] reads.
const maxFileBytes = 1 << 20

// extensions are tried on an id in this order.
var extensions = []string{"", ".txt", ".md", ".prompt", ".yaml", ".yml", ".json"}

var errRegistryID = errors.New("it is an MLflow id: set MLFLOW_TRACKING_URI for the worker")

// Folder provides the files under dir, which it reads afresh at each call. An id is a relative path,
// and may leave out the extension .txt, .md, .prompt, .yaml, .yml or .json. A file with one of the
// last three is a chat: a list of role and content. Any other is a text, less its last line end. The
// version is a hash of the content. No id or link leads out of dir, or to a hidden file by its name.
// A file may hold 1 MiB. One that is not UTF-8 needs the run's [api.ChainInput.Encoding].
func Folder(dir string) Provider { return folder{dir: dir} }

type folder struct{ dir string }

func (f folder) Prompt(ctx context.Context, id string) (api.Prompt, error) {
	if strings.HasPrefix(id, "prompts:/") {
		return api.Prompt{}, NotFoundf("the prompt folder cannot hold %.200q: %w", id, errRegistryID)
	}
	if !filepath.IsLocal(id) || slices.ContainsFunc(strings.Split(filepath.Clean(id), "/"), hidden) {
		return api.Prompt{}, NotFoundf("prompt %.200q is hidden or outside the prompt folder: give a path inside %s", id, f.dir)
	}
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return api.Prompt{}, classify(fmt.Errorf("the prompt folder cannot be opened: %w", err))
	}
	defer root.Close()

	for _, extension := range extensions {
		name := id + extension
		found, err := f.readFile(root, name, textfile.EncodingOf(ctx))
		switch {
		case err == nil:
			return found, nil
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
			return api.Prompt{}, classify(fmt.Errorf("prompt file %.200q in %s: %w", name, f.dir, err))
		}
	}
	return api.Prompt{}, NotFoundf("there is no prompt %.200q in %s: check the id, or add the file", id, f.dir)
}

func hidden(name string) bool { return strings.HasPrefix(name, ".") }

// classify makes an error an [ErrInvalid], unless it is a failure of a disk or a busy machine, which a retry may fix.
func classify(err error) error {
	passing := []syscall.Errno{syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ESTALE, syscall.ETIMEDOUT}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && slices.Contains(passing, errno) {
		return err
	}
	return Invalidf("%w", err)
}

func (f folder) readFile(root *os.Root, name string, encoding textfile.Encoding) (api.Prompt, error) {
	// Looking first spares us from opening a pipe, which would block.
	info, err := root.Stat(name)
	if err != nil {
		return api.Prompt{}, err
	}
	if !info.Mode().IsRegular() {
		return api.Prompt{}, fs.ErrNotExist
	}
	file, err := root.Open(name)
	if err != nil {
		return api.Prompt{}, err
	}
	defer file.Close()
	text, err := encoding.For(filepath.Join(f.dir, name)).ReadAll(file, maxFileBytes)
	switch {
	case errors.Is(err, textfile.ErrTooLong):
		return api.Prompt{}, fmt.Errorf("%w: pass long text as a variable", err)
	case errors.As(err, new(*textfile.EncodingError)):
		return api.Prompt{}, fmt.Errorf("%w, to `chain run` or else to `serve` or `worker`", err)
	case err != nil:
		return api.Prompt{}, err
	}
	return parse(name, text)
}

func parse(name string, content []byte) (api.Prompt, error) {
	sum := sha256.Sum256(content)
	found := api.Prompt{Version: hex.EncodeToString(sum[:6])}
	if !slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))) {
		found.Text = strings.TrimSuffix(string(content), "\n")
		return found, nil
	}
	document, err := yamltext.Parse(name, content, yamltext.All(yamltext.Text))
	if err != nil {
		return found, err
	}
	found.Messages, err = chat.Messages(document)
	return found, err
}
