package daemon

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
)

const ownerFile = "owner.token"

// OwnerToken returns a secret that only those who can read the folder know, and makes it if need be. To reach a
// port proves less, since a cell or another user may be allowed to.
func (f Folder) OwnerToken() (string, error) {
	token, err := os.ReadFile(f.path(ownerFile))
	if !errors.Is(err, fs.ErrNotExist) {
		return string(token), err
	}
	draft := f.path(ownerFile + "." + rand.Text())
	defer os.Remove(draft)
	if err := os.WriteFile(draft, []byte(rand.Text()), 0o600); err != nil {
		return "", err
	}
	// Unlike a rename, a link leaves the token of whoever came first.
	if err := os.Link(draft, f.path(ownerFile)); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	token, err = os.ReadFile(f.path(ownerFile))
	return string(token), err
}
