// Package attachment makes pictures and PDFs fit for any provider, keeps them as blobs, and picks those
// that a request still shows. It may not import Temporal.
package attachment

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// MaxFileBytes is the largest file that [Prepare] is to be given.
	MaxFileBytes = 64 << 20
	// MaxPerMessage is how many attachments one message or result brings.
	MaxPerMessage = 20

	// Every provider takes this much in one request, with room left for its text.
	maxPDFBytes = 20 << 20
	maxPages    = 100
)

// extensions has a file extension for each media type that can be shown.
var extensions = map[string]string{
	"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp", "image/bmp": ".bmp", "image/tiff": ".tiff",
	llm.PDF: ".pdf",
}

// Sniff returns the media type of a picture or PDF that starts with these bytes, and "" for any other file.
func Sniff(head []byte) string {
	switch mediaType := http.DetectContentType(head); {
	case bytes.HasPrefix(head, []byte("II*\x00")), bytes.HasPrefix(head, []byte("MM\x00*")):
		return "image/tiff"
	case mediaType == "image/bmp" && !bytes.Contains(head[:min(len(head), 18)], []byte{0}):
		return "" // A BMP's whole signature is "BM", which also starts a text such as "BMI,age".
	case extensions[mediaType] != "":
		return mediaType
	default:
		return ""
	}
}

// ExtensionPattern matches the extension of a picture or a PDF, even one that [Prepare] cannot read.
const ExtensionPattern = `png|jpe?g|gif|webp|bmp|tiff?|pdf|hei[cf]|avif`

var pictureName = regexp.MustCompile(`(?i)\.(` + ExtensionPattern + `)$`)

// Expected reports whether a person who hands in a file of this name expects it to be seen.
func Expected(name string) bool { return pictureName.MatchString(name) }

// Prepare returns a file as a model is to get it. An error says why it cannot be shown.
func Prepare(name string, data []byte) (a llm.Attachment, err error) {
	switch mediaType := Sniff(data); {
	case len(data) == 0:
		return a, errors.New("it is empty")
	case mediaType == "":
		return a, errors.New("it is no PNG, JPEG, GIF, WebP, BMP, TIFF or PDF")
	case len(data) > MaxFileBytes:
		return a, fmt.Errorf("it is over the limit of %d MiB", MaxFileBytes>>20)
	case mediaType == llm.PDF:
		a, err = preparePDF(data)
	default:
		a, err = preparePicture(mediaType, data)
	}
	a.Name, a.SHA256, a.Size = name, store.BlobHash(a.Data), int64(len(a.Data))
	return a, err
}

var pageCount = regexp.MustCompile(`/Type\s*/Pages\b[^>]*?/Count\s+(\d+)|/Count\s+(\d+)[^>]*?/Type\s*/Pages\b`)

func preparePDF(data []byte) (llm.Attachment, error) {
	if len(data) > maxPDFBytes {
		return llm.Attachment{}, fmt.Errorf("it is over the limit of %d MiB for a PDF", maxPDFBytes>>20)
	}
	pages := 0
	for _, match := range pageCount.FindAllSubmatch(data, -1) {
		n, _ := strconv.Atoi(string(match[1]) + string(match[2]))
		pages = max(pages, n)
	}
	if pages > maxPages {
		return llm.Attachment{}, fmt.Errorf("it has %d pages, and the limit is %d", pages, maxPages)
	}
	if pages == 0 { // The count is compressed. It serves only to estimate tokens, so a guess from the size will do.
		pages = min(1+len(data)>>16, maxPages/4)
	}
	return llm.Attachment{MediaType: llm.PDF, Pages: pages, Data: data}, nil
}

// Put stores prepared attachments under a session's or a run's blobs, and returns them as records keep them.
func Put(ctx context.Context, blobs store.Blobs, owner string, prepared ...llm.Attachment) (kept []llm.Attachment, _ error) {
	for _, a := range prepared {
		if _, err := blobs.PutBlob(ctx, owner, a.Data); err != nil {
			return nil, fmt.Errorf("store %s: %w", a.Name, err)
		}
		a.Data = nil
		kept = append(kept, a)
	}
	return kept, nil
}

// Load returns a request whose attachments have their data. Each that the store has lost becomes a line
// of text, and is named.
func Load(ctx context.Context, blobs store.Blobs, owner string, req llm.Request) (_ llm.Request, lost []string, _ error) {
	req, _ = req.Withhold(func(llm.Attachment) bool { return true }) // A copy that we may write to.
	for _, m := range req.Messages {
		for i, a := range m.Attachments {
			data, err := blobs.Blob(ctx, owner, a.SHA256)
			if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDamaged) {
				return req, nil, fmt.Errorf("read %s: %w", a.Name, err)
			}
			m.Attachments[i].Data = data
		}
	}
	req, lost = req.Withhold(func(a llm.Attachment) bool { return a.Data != nil })
	return req, lost, nil
}

// In reports whether any of the messages has an attachment.
func In(messages []llm.Message) bool {
	return slices.ContainsFunc(messages, func(m llm.Message) bool { return len(m.Attachments) > 0 })
}
