// Package defaults holds the values that a worker gives to the fields which a workflow's input leaves unset.
// The comments on those fields, in package api, state them for users. It holds no rules.
package defaults

import (
	"time"

	"github.com/dormouse/dormouse/api"
)

// The defaults of an [api.TurnInput].
const (
	MaxSteps   = 25
	CellBudget = api.Duration(30 * time.Second)
	Purpose    = "interactive"
)

// The defaults of an [api.ReActInput].
const (
	ReActSteps   = 4
	MaxNewTokens = 256
	KB           = "default"
)

// EvalPurpose is the purpose that an evaluation gives its runs, which keeps them out of training data.
const EvalPurpose = "eval"

// The defaults of an [api.Task], an [api.BatchInput] and an [api.SchedulerInput], in that order.
const (
	MaxAttempts = 3
	Concurrency = 8
	MaxRunning  = 4
)
