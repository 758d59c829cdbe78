package attachment

import (
	"context"
	"fmt"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
)

// A Collector gathers the pictures and PDFs in the results of MCP tools, up to [MaxPerMessage].
type Collector struct {
	// Prepared is what the model is to be shown. Originals has each as its tool gave it.
	Prepared  []llm.Attachment
	Originals [][]byte
	// Earlier counts the attachments that the message has already, which count toward the limit.
	Earlier int
}

// Watch returns a context under which the calls of MCP tools, one at a time, add to c.
func (c *Collector) Watch(ctx context.Context) context.Context {
	return mcp.WithAttachments(ctx, func(data []byte) (string, error) {
		if c.Earlier+len(c.Prepared) >= MaxPerMessage {
			return "", fmt.Errorf("the limit is %d at a time", MaxPerMessage)
		}
		a, err := Prepare("tool-"+store.BlobHash(data)[:8]+extensions[Sniff(data)], data)
		if err != nil {
			return "", err
		}
		c.Prepared, c.Originals = append(c.Prepared, a), append(c.Originals, data)
		return a.Label(), nil
	})
}

// Keep stores what has been collected, even if ctx has ended, and returns it as records keep it. It cannot fail,
// since the call has run and its outcome must be recorded: [Load] tells the model of what the store lacks.
func (c *Collector) Keep(ctx context.Context, blobs store.Blobs, owner string) (kept []llm.Attachment) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	for _, a := range c.Prepared {
		_, _ = blobs.PutBlob(ctx, owner, a.Data)
		a.Data = nil
		kept = append(kept, a)
	}
	return kept
}
