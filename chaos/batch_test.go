package chaos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store/sqlite"
)

const twoTaskChain = `
tasks:
  - template: {name: first, user_prompt_default: "first {text}"}
  - template: {name: second, user_prompt_default: "second {PreviousTask_Result}"}
`

func TestBatchKilledTwiceGivesEachRowOnceAndPaysForNoTaskTwice(t *testing.T) {
	t.Parallel()
	rows, err := strconv.Atoi(cmp.Or(os.Getenv("DORMOUSE_CHAOS_ROWS"), "100"))
	require.NoError(t, err)
	model := &batchModel{asked: map[string]int{}, moved: make(chan struct{}, 1)}
	engine := testenv.Serve(t, testenv.Options{
		Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + modeltest.New(t, model.respond).URL},
	})
	home, input := engine.Env.Home(), []byte("id,text\n")
	for row := range rows {
		input = fmt.Appendf(input, "r%d,text-%[1]d\n", row)
	}
	require.NoError(t, os.WriteFile(filepath.Join(home, "rows.csv"), input, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "two.yaml"), []byte(twoTaskChain), 0o600))
	typed := []string{"chain", "run", "two.yaml", "--each", "rows.csv", "--id", "job", "--out", "out.jsonl"}

	// paid has, for each prompt whose task had completed at a kill, how often it had been asked by then.
	paid := map[string]int{}
	model.allow(rows * 2 / 3)
	for _, next := range []int{rows * 2 / 3, 4 * rows} {
		command := testenv.Start(t, engine.Env, typed...)
		model.await(t, func() bool { return model.allowed < 0 })
		engine.Kill()
		command.Kill()

		before := len(paid)
		for _, prompt := range completedPrompts(t, engine.DataDir) {
			paid[prompt] = cmp.Or(paid[prompt], model.times(prompt))
		}
		require.Greater(t, len(paid), before, "the batch had moved on")
		require.Less(t, len(paid), 2*rows, "the batch had not ended")
		model.allow(next) // before the engine starts, as it goes on with the batch by itself
		require.NoError(t, engine.Restart())
	}
	command := testenv.Start(t, engine.Env, typed...)
	model.await(t, func() bool { return len(model.asked) >= 2*rows })
	result := command.Wait(t)
	require.Zero(t, result.Code, result)

	for prompt, times := range paid {
		require.Equal(t, times, model.times(prompt), "%q was asked again", prompt)
	}
	out, err := os.ReadFile(filepath.Join(home, "out.jsonl"))
	require.NoError(t, err)
	lines := slices.Collect(strings.Lines(string(out)))
	require.Len(t, lines, rows)
	for row, line := range lines {
		var got struct{ ID, Status, Output string }
		require.NoError(t, json.Unmarshal([]byte(line), &got))
		require.Equal(t, []string{fmt.Sprint("r", row), "completed", fmt.Sprint("re: second re: first text-", row)}, []string{got.ID, got.Status, got.Output})
	}
	model.mu.Lock()
	defer model.mu.Unlock()
	assert.LessOrEqual(t, model.answers, 2*rows+2*defaults.Concurrency, "a kill loses at most one answer for each row under way")
	t.Logf("%d rows took %d answers; %d tasks had completed at the second kill", rows, model.answers, len(paid))
}

// completedPrompts returns the prompt of each task that the store has as completed.
func completedPrompts(t *testing.T, dataDir string) (prompts []string) {
	t.Helper()
	db, err := sqlite.Open(t.Context(), filepath.Join(dataDir, "store.db"))
	require.NoError(t, err)
	defer db.Close()
	for after := 0; ; {
		page, err := db.Rows(t.Context(), "job", after, 1000)
		require.NoError(t, err)
		if len(page) == 0 {
			return prompts
		}
		for _, row := range page {
			after = row.Row
			for _, task := range row.Chain.Tasks {
				if task.Status == api.StatusCompleted {
					prompts = append(prompts, strings.TrimPrefix(task.Result, "re: "))
				}
			}
		}
	}
}

// batchModel repeats each prompt. Past its allowance it hangs, so the batch cannot outrun a kill.
type batchModel struct {
	mu               sync.Mutex
	allowed, answers int
	asked            map[string]int
	moved            chan struct{}
}

func (m *batchModel) respond(r modeltest.Request) modeltest.Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked[r.Last().Content]++
	select {
	case m.moved <- struct{}{}:
	default:
	}
	if m.allowed--; m.allowed < 0 {
		return modeltest.Reply{Content: "re: half", Hang: true}
	}
	m.answers++
	return modeltest.Text("re: " + r.Last().Content)
}

func (m *batchModel) allow(answers int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.allowed = answers
}

func (m *batchModel) times(prompt string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.asked[prompt]
}

// await waits until done, which it calls under the lock, for as long as requests keep coming.
func (m *batchModel) await(t *testing.T, done func() bool) {
	t.Helper()
	for {
		m.mu.Lock()
		ok := done()
		m.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-m.moved:
		case <-time.After(testenv.Timeout):
			require.FailNow(t, "the batch has stopped asking")
		}
	}
}
