package daemon

import (
	"context"
	"io"
	"net"
	"os"
	"time"
)

// secretTimeout bounds the wait for an engine that has been suspended.
const secretTimeout = 5 * time.Second

// ShareSecret tells a secret to each command of this user that asks with [Folder.Secret], until the claim
// is released. It goes through a socket in the folder, so it is in no file.
func (c *Claim) ShareSecret(secret string) error {
	path := c.folder.path(secretSocket)
	_ = os.Remove(path) // A killed engine leaves one.
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return err
	}
	c.secretListener = listener
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, secret) // The command reports a failure.
			conn.Close()
		}
	}()
	return nil
}

// Secret returns what the folder's engine shares with [Claim.ShareSecret].
func (f Folder) Secret(ctx context.Context) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", f.path(secretSocket))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(secretTimeout)); err != nil {
		return "", err
	}
	secret, err := io.ReadAll(conn)
	return string(secret), err
}
