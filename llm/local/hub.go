package local

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// link is where a finished download is remembered. With it, a model needs no network, and stays at
// the revision that was first used.
func (p *Provider) link(id hubID) string {
	return filepath.Join(p.config.Dir, "hub", url.PathEscape(strings.Replace(id.text, "/", "--", 1)))
}

func (p *Provider) downloaded(id hubID) (string, bool) {
	path, err := os.Readlink(p.link(id))
	return path, err == nil && (isFile(path) || hasWeights(path))
}

// download is a [fetcher]. A download that was cut short goes on where it stopped.
func (p *Provider) download(ctx context.Context, id hubID, what part) (string, error) {
	if path, ok := p.downloaded(id); ok {
		return path, nil
	}
	python, err := p.python(ctx, hubPackages)
	if err != nil {
		return "", err
	}
	unlock, err := p.lock(ctx, p.link(id))
	if err != nil {
		return "", err
	}
	defer unlock()
	if path, ok := p.downloaded(id); ok {
		return path, nil
	}

	if what == everything {
		p.notef("fetching %s from the Hugging Face hub", id.text)
	}
	cmd, err := p.runtimeCommand(python, "runtime.fetch", id.repo, id.revision, id.file, string(what))
	if err != nil {
		return "", err
	}
	var out bytes.Buffer
	cmd.env = environment(forHub)
	cmd.stdout = &out
	cmd.onLine = p.noteProgress
	if output, err := cmd.run(ctx); err != nil {
		return "", cmp.Or(ctx.Err(), refusef("%s", cmp.Or(lastLine(output), err.Error())))
	}
	path := strings.TrimSpace(out.String())
	if what == everything || isFile(path) {
		_ = os.Remove(p.link(id)) // It may lead to a download that was deleted.
		if err := os.Symlink(path, p.link(id)); err != nil {
			return "", fmt.Errorf("remember the download: %w", err)
		}
	}
	return path, nil
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }
