package limit_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/limit"
	"github.com/dormouse/dormouse/llm/local"
)

// A call is one request, and how it goes. Times are in seconds.
type call struct {
	comes, takes, givesUp int
	estimate              int
	used                  int64 // 0 reports no usage
	err                   error
}

// A model plays the call that a request's model name numbers.
type model struct {
	calls  []call
	begun  time.Time
	starts []int
}

func (*model) URL() string { return "model:" }

func (m *model) Generate(_ context.Context, req llm.Request, _ func(llm.Delta)) (response llm.Response, err error) {
	i, _ := strconv.Atoi(req.Model)
	c := m.calls[i]
	m.starts[i] = int(time.Since(m.begun).Seconds())
	time.Sleep(seconds(c.takes))
	if c.used > 0 {
		response.Usage = &llm.Usage{InputTokens: c.used - 1, OutputTokens: 1}
	}
	return response, c.err
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func TestRequestsStartAsSoonAsTheLimitsAllow(t *testing.T) {
	const never = -1
	busy := &llm.Error{Kind: llm.RateLimited, Status: 429, RetryAfter: seconds(20)}
	for name, tt := range map[string]struct {
		limits limit.Limits
		calls  []call
		starts []int
	}{
		"no limits": {limit.Limits{}, []call{{takes: 9}, {takes: 9}}, []int{0, 0}},
		"no minute sees more than RPM, wherever it begins": {
			limit.Limits{RPM: 2}, []call{{}, {comes: 59}, {comes: 59}, {comes: 61}, {comes: 61}}, []int{0, 59, 60, 119, 120},
		},
		"a long request leaves RPM after a minute": {limit.Limits{RPM: 1}, []call{{takes: 500}, {}}, []int{0, 60}},
		"at most so many at once": {
			limit.Limits{MaxConcurrent: 2}, []call{{takes: 200}, {takes: 70, err: assert.AnError}, {takes: 1}, {}}, []int{0, 0, 70, 71},
		},
		"an estimate holds without usage": {limit.Limits{TPM: 100}, []call{{estimate: 60}, {estimate: 40}, {estimate: 1}}, []int{0, 0, 60}},
		"lower usage frees tokens":        {limit.Limits{TPM: 100}, []call{{estimate: 90, used: 10, takes: 5}, {estimate: 90}}, []int{0, 5}},
		"higher usage takes them":         {limit.Limits{TPM: 100}, []call{{estimate: 10, used: 95}, {comes: 1, estimate: 10}}, []int{0, 60}},
		"a refusal spends none": {
			limit.Limits{TPM: 100}, []call{{estimate: 90, takes: 1, err: &llm.Error{Status: 503}}, {estimate: 90}}, []int{0, 1},
		},
		"one over TPM goes alone, in its turn": {
			limit.Limits{TPM: 100}, []call{{estimate: 10}, {estimate: 500, takes: 90}, {estimate: 10}}, []int{0, 60, 150},
		},
		"Retry-After holds back the others": {limit.Limits{}, []call{{takes: 1, err: busy}, {comes: 2}, {comes: 3}}, []int{0, 21, 21}},
		"waiting ends with the context, and costs nothing": {
			limit.Limits{RPM: 1}, []call{{}, {givesUp: 10}, {givesUp: 5}, {}}, []int{0, never, never, 60},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &model{calls: tt.calls, begun: time.Now(), starts: make([]int, len(tt.calls))}
				p := limit.New(m, tt.limits)
				var callers sync.WaitGroup
				for i, c := range tt.calls {
					time.Sleep(seconds(c.comes) - time.Since(m.begun))
					callers.Go(func() {
						ctx, want := t.Context(), c.err
						if c.givesUp > 0 {
							var cancel context.CancelFunc
							ctx, cancel = context.WithTimeout(ctx, seconds(c.givesUp))
							defer cancel()
							m.starts[i], want = never, context.DeadlineExceeded
						}
						_, err := p.Generate(ctx, llm.Request{Model: strconv.Itoa(i), Options: llm.Options{MaxTokens: c.estimate}}, nil)
						assert.Equal(t, want, err)
					})
					synctest.Wait()
				}
				callers.Wait()
				assert.Equal(t, tt.starts, m.starts)
			})
		})
	}
}

func TestProviderIsACheckerOnlyIfItWas(t *testing.T) {
	plain := limit.New(&model{}, limit.Limits{RPM: 1})
	assert.NotImplements(t, (*llm.Checker)(nil), plain)
	assert.Equal(t, "model:", plain.URL())

	checker, ok := limit.New(scripted.New(), limit.Limits{RPM: 1}).(llm.Checker)
	require.True(t, ok)
	assert.ErrorContains(t, checker.Check(t.Context(), "missing.yaml"), "no such file")
}

type gatekeeper struct{ model }

func (*gatekeeper) Admit(string) error { return assert.AnError }

func TestProviderStaysAGatekeeper(t *testing.T) {
	assert.Equal(t, assert.AnError, llm.Admit(limit.New(&gatekeeper{}, limit.Limits{RPM: 1}), "m"))
	assert.Error(t, llm.Admit(limit.New(local.New(local.Config{Dir: t.TempDir()}), limit.Limits{}), "unlisted"), "a checker too")
	assert.NoError(t, llm.Admit(limit.New(&model{}, limit.Limits{}), "m"))
}
