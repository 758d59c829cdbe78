package store

import (
	"encoding/json"

	"github.com/dormouse/dormouse/api"
)

// UnmarshalJSON reads back just what was marshalled. It goes round the readers in package api, which
// are for what people write: they refuse and tidy values, and pass over each text many times.
func (r *Run) UnmarshalJSON(data []byte) error {
	type (
		run   Run
		chain api.Chain
		task  api.Task
	)
	var plain struct {
		run
		Chain struct {
			chain
			Tasks []task `json:"tasks"`
		} `json:"chain"`
		Vars map[string]string `json:"vars"`
	}
	if err := json.Unmarshal(data, &plain); err != nil {
		return err
	}
	*r = Run(plain.run)
	r.Chain, r.Vars = api.Chain(plain.Chain.chain), plain.Vars
	if plain.Chain.Tasks != nil {
		r.Chain.Tasks = make([]api.Task, len(plain.Chain.Tasks))
		for i, t := range plain.Chain.Tasks {
			r.Chain.Tasks[i] = api.Task(t)
		}
	}
	return nil
}
