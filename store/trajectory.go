package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
)

// Trajectories keeps the runs of ReAct loops. None has a size limit.
type Trajectories interface {
	// UpdateTrajectory is as [Runs.UpdateRun].
	UpdateTrajectory(ctx context.Context, id string, change func(*Trajectory) error) (Trajectory, error)
	// Trajectory returns one, or ErrNotFound.
	Trajectory(ctx context.Context, id string) (Trajectory, error)
	// Trajectories returns, in order of id, up to limit whose id is above after. It may stop early
	// once it has some megabytes, so only an empty page is the end.
	Trajectories(ctx context.Context, after string, limit int) ([]Trajectory, error)
	// DeleteTrajectory removes one, or returns ErrNotFound.
	DeleteTrajectory(ctx context.Context, id string) error
}

// Trajectory is a run of a ReAct loop.
type Trajectory struct {
	// ID is its workflow id, and Owner is the only Temporal run that may write it.
	ID    string `json:"id"`
	Owner string `json:"owner"`
	// Status is completed when the loop came to its end, with an answer or without.
	Status api.Status `json:"status"`
	// Input has every default filled in, the system prompt too.
	Input  Question        `json:"input"`
	Result api.ReActResult `json:"result"`
	Usage  api.Usage       `json:"usage"`
	// DefaultLimit means that the input's MaxNewTokens is dormouse's, and not the user's.
	DefaultLimit bool `json:"default_limit,omitempty"`
	// Carried has, by the number of a step, what goes back to the model beside that step's texts.
	Carried map[int]Carried `json:"carried,omitempty"`
	// Generations counts those that are recorded.
	Generations int `json:"generations"`
	// Calling means that the last step has no observation yet. StartedBy is set, durably, before a
	// tool with effects is called, and names the attempt.
	Calling   bool   `json:"calling,omitempty"`
	StartedBy string `json:"started_by,omitempty"`
	// Failures counts, by kind, the requests that have failed since the last generation.
	Failures map[string]int `json:"failures,omitempty"`
	// CreatedAt is zero in one that is absent.
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// Carried is what a step of a ReAct loop has beside its texts.
type Carried struct {
	// Reply is the generation's content and its provider's state, if the action was all that it wrote.
	Reply string          `json:"reply,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
	// Attachments are the pictures in the tool's result. Their blobs are deleted when the run ends.
	Attachments []llm.Attachment `json:"attachments,omitempty"`
}

// Question is an [api.ReActInput] that is read back as it was stored, and not validated.
type Question api.ReActInput
