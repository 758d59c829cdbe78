package server

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/store"
)

// rowStatuses are all that a batch's row can have.
var rowStatuses = []string{
	string(api.StatusPending), string(api.StatusRunning), string(api.StatusCompleted), string(api.StatusFailed), string(api.StatusCancelled),
}

func (h *Handler) chains() chains.Client { return chains.Client{Starter: h.client, Store: h.Store} }

// listSaved, getSaved, putSaved and deleteSaved make the endpoints of the saved chains, and those of the templates.
func listSaved[T any](h *Handler, list func(store.Store, context.Context) ([]T, error), name func(T) string) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		return answerList(w, r, func(page store.Page) ([]T, string, error) {
			all, err := list(h.Store, r.Context())
			items, next := pageOf(all, page, name)
			return items, next, err
		})
	}
}

func getSaved[T any](h *Handler, get func(store.Store, context.Context, string) (T, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		saved, err := get(h.Store, r.Context(), r.PathValue("name"))
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, saved)
	}
}

func putSaved[T any](h *Handler, save func(chains.Client, context.Context, string, []byte) (T, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		text, err := readLargeText(w, r)
		if err != nil {
			return err
		}
		saved, err := save(h.chains(), r.Context(), r.PathValue("name"), text)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, saved)
	}
}

func deleteSaved(h *Handler, remove func(store.Store, context.Context, string) error) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		return answerRemoved(w, r.PathValue("name"), remove(h.Store, r.Context(), r.PathValue("name")))
	}
}

// started is the answer to a request that starts a run or a batch.
type started struct {
	ID string `json:"id"`
}

// startRun makes the endpoint that starts a run, or the one that starts a batch.
func startRun[T any](h *Handler, start func(chains.Client, context.Context, T) (string, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		text, err := readLargeText(w, r)
		if err != nil {
			return err
		}
		var req T
		if err := decodeJSON("the body", text, &req); err != nil {
			return err
		}
		id, err := start(h.chains(), r.Context(), req)
		if errors.Is(err, store.ErrNotFound) {
			return badRequest("id: there is nothing to resume under it: give a chain")
		} else if err != nil {
			return err
		}
		w.Header().Set("Location", r.URL.Path+"/"+url.PathEscape(id))
		return answer(w, http.StatusAccepted, started{id})
	}
}

// findRun waits for the run or the batch in the path. One of the other kind is not found.
func (h *Handler) findRun(r *http.Request, kind store.RunKind, wait time.Duration) (store.Run, error) {
	run, err := h.client.LookupRun(r.Context(), r.PathValue("id"))
	switch {
	case err != nil:
		return run, err
	case (run.Concurrency > 0) != (kind == store.RunsBatches):
		return run, store.ErrNotFound
	case wait == 0 || run.Chain.Status.Ended():
		return run, nil
	}
	return h.chains().Await(r.Context(), run.ID, wait)
}

func (h *Handler) getRuns(w http.ResponseWriter, r *http.Request) error {
	return answerList(w, r, func(page store.Page) ([]store.RunSummary, string, error) {
		return h.client.ListRuns(r.Context(), store.RunsSingle, page)
	})
}

func (h *Handler) getRun(w http.ResponseWriter, r *http.Request, wait time.Duration) error {
	run, err := h.findRun(r, store.RunsSingle, wait)
	if err != nil {
		return err
	}
	run.Chain.Tasks = append([]api.Task{}, run.Chain.Tasks...)
	return answer(w, http.StatusOK, run.Chain)
}

// cancelledRun has the status that a run or a batch is left with.
type cancelledRun struct {
	ID     string     `json:"id"`
	Status api.Status `json:"status"`
}

func (h *Handler) cancelRun(kind store.RunKind) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		run, err := h.findRun(r, kind, 0)
		if err != nil {
			return err
		}
		status, err := h.chains().Cancel(r.Context(), run.ID)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, cancelledRun{run.ID, status})
	}
}

func (h *Handler) deleteRun(kind store.RunKind) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		run, err := h.findRun(r, kind, 0)
		if err != nil {
			return err
		}
		return answerRemoved(w, run.ID, h.RemoveRun(r.Context(), run.ID))
	}
}

func (h *Handler) getBatches(w http.ResponseWriter, r *http.Request) error {
	return answerList(w, r, func(page store.Page) ([]results.Batch, string, error) {
		return results.Batches(r.Context(), h.Store, h.client, page)
	})
}

func (h *Handler) getBatch(w http.ResponseWriter, r *http.Request, wait time.Duration) error {
	run, err := h.findRun(r, store.RunsBatches, wait)
	if err != nil {
		return err
	}
	batch, err := results.BatchOf(r.Context(), h.client, run)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, batch)
}

func (h *Handler) getRows(w http.ResponseWriter, r *http.Request) error {
	statuses, err := readStatuses(r, rowStatuses)
	if err != nil {
		return err
	}
	return answerList(w, r, func(page store.Page) ([]results.Row, string, error) {
		batch, err := h.findRun(r, store.RunsBatches, 0)
		if err != nil {
			return nil, "", err
		}
		return results.Page(r.Context(), h.Store, batch, statuses, page)
	})
}
