package server

import (
	"context"
	"net/http"

	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// Data is what the routes share with the commands, beside the client. All of it is of the client's store.
type Data struct {
	Store    store.Store
	Sessions sessions.Client
	Folders  folder.Folders
	Info     func() Info
	// Why says in a sentence what a session waits for.
	Why func(starter.Explanation) string
	// RemoveSession and RemoveRun do as `rm` and `chain rm` do.
	RemoveSession, RemoveRun func(ctx context.Context, name string) error
}

// Info describes the process that answers.
type Info struct {
	Version       string `json:"version"`
	Namespace     string `json:"namespace"`
	TaskQueue     string `json:"task_queue"`
	TemporalUIURL string `json:"temporal_ui_url,omitempty"`
	// ConfigError says why the last edit of the config file is not in use.
	ConfigError string `json:"config_error,omitempty"`
}

func (h *Handler) getInfo(w http.ResponseWriter, _ *http.Request) error {
	return answer(w, http.StatusOK, h.Info())
}
