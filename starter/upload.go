package starter

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
)

// Upload stores files and folders for the session's workspace, where each will have its base name.
// It returns the value for [api.TurnInput.FilesBlob]. A link that is named is followed, and one
// inside a folder stays a link. Nothing is stored, and the error is an [ErrInvalid], if a path cannot be read,
// if two have one base name, or if together they hold more than 10,000 files or 2 GiB.
func (c *Client) Upload(ctx context.Context, session string, paths ...string) (filesBlob string, _ error) {
	if err := limits.CheckName(session); err != nil {
		return "", err
	}
	files, err := blobfile.PutLocal(ctx, c.store, session, paths...)
	if err != nil || len(files) == 0 {
		return "", err
	}
	list, err := json.Marshal(files)
	if err != nil {
		return "", fmt.Errorf("list the files: %w", err)
	}
	return c.store.PutBlob(ctx, session, list)
}
