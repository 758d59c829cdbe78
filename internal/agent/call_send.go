package agent

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/review"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// purposeReview labels the usage of a model that reviews speech.
	purposeReview = "review"
	// maxSentBytes is the most that the files of one message may hold. A review has them in memory.
	maxSentBytes = 256 << 20
)

// receipt is what a cell is told of a message that it has sent.
type receipt struct {
	ID     string             `json:"id"`
	Status store.SpeechStatus `json:"status"`
	Reason string             `json:"reason"`
	Text   string             `json:"text,omitempty"`
}

type sendArgs struct {
	Text string `json:"text"`
	// Files are paths in the workspace.
	Files []string `json:"files"`
}

// send answers local.send. It reviews the message, and records the verdict before the cell hears it. The message
// becomes speech only with the cell's result.
func (h *callHandler) send(ctx context.Context, request kernel.Call, args sendArgs) (json.RawMessage, error) {
	if len(args.Text) > kernel.MaxSpeech {
		return nil, refusef("text must be a string of at most %d bytes", kernel.MaxSpeech)
	}
	found, err := h.findFiles(ctx, args.Files)
	if err != nil {
		return nil, err
	}
	files, err := h.readFiles(ctx, found)
	if err != nil {
		return nil, err
	}
	latest, err := h.withLatest(ctx)
	if err != nil {
		return nil, err
	}
	id := job.DerivedID(followup.SpeechPrefix, h.running.ID, request.Seq)
	entry := ledgerEntry{Text: args.Text}
	reviewer := review.All(latest.Reviewer, review.Build(latest.profile.Review, h.askReviewer(latest.Agent, id, &entry.Requests)))
	verdict := review.Decide(ctx, reviewer, delivery.Message{ID: id, Session: h.run.Session, Text: args.Text, Files: files})
	if ctx.Err() != nil {
		return nil, ctx.Err() // A review that we cut short is no verdict.
	}
	crashpoint.Pass(crashpoint.Reviewed, h.run.Session)
	for i, file := range found {
		stored, err := blobfile.Put(ctx, h.Store, h.run.Session, file, bytes.NewReader(files[i].Data))
		if err != nil {
			return nil, err
		}
		entry.Files = append(entry.Files, stored)
	}
	return h.recordReply(ctx, request, entry, receipt{ID: id, Status: verdict.Status, Reason: verdict.Reason})
}

// speaksUnreviewed reports whether the session's speech goes to people with nothing in its way. A child's goes to its parent.
func (s *session) speaksUnreviewed() bool {
	return s.row.Parent == "" && review.All(s.Reviewer, review.Build(s.profile.Review, nil)) == nil
}

// findFiles looks up the files to send. It trusts no path, as a cell can go round the checks in its kernel.
func (h *callHandler) findFiles(ctx context.Context, paths []string) (files []store.File, _ error) {
	room := int64(maxSentBytes)
	for _, path := range paths {
		found, err := h.folder().List(ctx, path)
		if err != nil || path == "." || !found.Files[0].Mode.IsRegular() {
			return nil, cmp.Or(ctx.Err(), refusef("local.send: %.200q is not a file in the workspace", path))
		}
		file := found.Files[0]
		room -= file.Size
		if room < 0 {
			return nil, refusef("local.send: the files are over the limit of %d MiB in all: send fewer, or only say their names", maxSentBytes>>20)
		}
		files = append(files, store.File{Path: path, Mode: file.Mode, Size: file.Size, ModTime: file.ModTime})
	}
	return files, nil
}

// readFiles reads each file once, so that what is reviewed is what is sent.
func (h *callHandler) readFiles(ctx context.Context, found []store.File) (files []delivery.File, _ error) {
	for _, file := range found {
		var data bytes.Buffer
		if err := h.folder().Read(ctx, file, &data); err != nil {
			return nil, cmp.Or(ctx.Err(), refusef("local.send: %.200q cannot be read: %v", file.Path, err))
		}
		files = append(files, delivery.File{Path: file.Path, Data: data.Bytes()})
	}
	return files, nil
}

// askReviewer returns the function with which a review of some speech asks a model. It adds each request to requests.
func (h *callHandler) askReviewer(latest *Agent, speech string, requests *[]store.RequestUsage) func(context.Context, string, llm.Request) (llm.Response, error) {
	return func(ctx context.Context, model string, request llm.Request) (llm.Response, error) {
		model = cmp.Or(model, h.row.Model)
		provider, name, err := job.Resolve(latest.Providers, model)
		if err != nil {
			return llm.Response{}, err
		}
		bounded, err := h.checkReviewBudget(ctx, latest, model)
		if err != nil {
			return llm.Response{}, err
		}
		request.Model = name
		digest := sha256.Sum256(encode(request))
		usage := store.RequestUsage{
			Purpose: purposeReview, Step: h.row.Step, RequestSHA256: hex.EncodeToString(digest[:]), MessageCount: len(request.Messages),
			Route: store.Route{URL: provider.URL(), Model: name},
		}
		response, err := job.Generate(ctx, provider, request, nil)
		if err != nil {
			usage.Error = job.Clip(err.Error(), job.SmallPreviewBytes)
		} else {
			usage.ResponseEventID = speech
		}
		latest.Meter.Count(&usage, model, request, response, bounded && err == nil)
		*requests = append(*requests, usage)
		return response, err
	}
}

// checkReviewBudget also counts the cell's earlier reviews, which join the session's usage only with its result.
func (h *callHandler) checkReviewBudget(ctx context.Context, latest *Agent, model string) (bounded bool, _ error) {
	row := h.row
	for _, call := range h.running.Calls {
		for _, request := range entryOf(call).Requests {
			row.Usage.Merge(request.Sum())
		}
	}
	return latest.checkBudget(ctx, row, model)
}
