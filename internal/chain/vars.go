package chain

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// inlineVarsBytes is the most that a run's own record holds of its variables, since each task
// rewrites that.
const inlineVarsBytes = 64 << 10

// storeVars moves large variables into a blob.
func (r *Runner) storeVars(ctx context.Context, run *store.Run) error {
	data, err := json.Marshal(run.Vars)
	if err == nil && len(data) > inlineVarsBytes {
		run.Vars = nil
		run.VarsBlob, err = r.Store.PutBlob(ctx, store.RunBlobs(run.ID), data)
	}
	return err
}

// vars returns a run's variables, wherever they are.
func (r *Runner) vars(ctx context.Context, run store.Run) (api.Vars, error) {
	if run.VarsBlob == "" {
		return run.Vars, nil
	}
	r.loadingVars.Lock() // Tasks that start together share one copy.
	defer r.loadingVars.Unlock()
	vars, ok := r.largeVars.Get(run.VarsBlob)
	if !ok {
		data, err := r.Store.Blob(ctx, store.RunBlobs(run.ID), run.VarsBlob)
		if err == nil {
			err = json.Unmarshal(data, &vars)
		}
		if err != nil {
			return nil, fmt.Errorf("read the run's variables: %w", err)
		}
		r.largeVars.Add(run.VarsBlob, vars)
	}
	return mergeVars(vars, run.Vars), nil
}

// mergeVars returns the variables of both, with top's where both have one.
func mergeVars(base, top api.Vars) api.Vars {
	both := make(api.Vars, len(base)+len(top))
	maps.Copy(both, base)
	maps.Copy(both, top)
	return both
}
