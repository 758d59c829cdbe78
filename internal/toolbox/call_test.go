package toolbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
)

func TestAttemptAfterACrashCallsAgainOnlyWhatMayBeRepeated(t *testing.T) {
	crash := errors.New("crash")
	for _, test := range []struct {
		call  Call
		calls int
		want  store.CallStatus
	}{
		{Call{}, 1, store.CallUnknown},
		{Call{Repeatable: true}, 2, store.CallCompleted},
		{Call{Repeatable: true, Approval: true}, 0, store.CallError},
		{Call{Refusal: crash}, 0, store.CallUnknown},
	} {
		calls, mark := 0, ""
		test.call.function = goFunction("f", tools.Tool{Call: func(context.Context, json.RawMessage) (string, error) { calls++; return "", nil }}, true)
		ledger := Ledger{
			Mark: func(_ context.Context, attempt string) (string, error) {
				mark = cmp.Or(mark, attempt)
				return mark, nil
			},
			Record: func(context.Context, Outcome) error { return crash },
		}
		_, err := test.call.Make(t.Context(), ledger)
		require.Equal(t, crash, err)

		ledger.Record = NoLedger.Record
		outcome, err := test.call.Make(t.Context(), ledger)
		require.NoError(t, err)
		assert.Equal(t, []any{test.calls, test.want}, []any{calls, outcome.Status}, test.call)
	}
}

func TestSessionThatHasExpiredIsOpenedAgainAndNoCallIsMadeTwice(t *testing.T) {
	for name, test := range map[string]struct {
		status int
		body   string
		// ran means that the refusal follows a call that the server has made, in a session that goes on.
		ran bool
	}{
		"404":                     {status: 404},
		"400 with no reason":      {status: 400},
		"400 as JSON-RPC":         {status: 400, body: `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No valid session ID provided"}}`},
		"400 after the call":      {status: 400, body: "bad", ran: true},
		"400 as the call's reply": {status: 400, body: `{"jsonrpc":"2.0","id":5,"error":{"code":-32000,"message":"no such checkout session"}}`, ran: true},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var latest, spoilt string
			server := mcptest.New()
			handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)
			web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				r.Body = io.NopCloser(bytes.NewReader(body))
				session, isCall := r.Header.Get("Mcp-Session-Id"), bytes.Contains(body, []byte("tools/call"))
				mu.Lock()
				if isCall {
					latest = session
				}
				refused := session != "" && session == spoilt && (isCall || !test.ran)
				mu.Unlock()
				switch {
				case !refused:
					handler.ServeHTTP(w, r)
					return
				case test.ran:
					handler.ServeHTTP(httptest.NewRecorder(), r)
				}
				http.Error(w, test.body, test.status)
			}))
			t.Cleanup(web.Close)
			box, set, file := newBox(t, Config{Servers: servers("m", mcp.Server{URL: web.URL})}), new(Set), filepath.Join(t.TempDir(), "log")
			require.NoError(t, box.Connect(t.Context(), set, "task", []string{"m"}))
			defer set.Close()
			add := func(line string) Outcome {
				outcome, err := set.Prepare("append", nil, fmt.Appendf(nil, `{"path":%q,"line":%q}`, file, line)).Make(t.Context(), NoLedger)
				require.NoError(t, err)
				return outcome
			}
			assert.Equal(t, "appended", add("one").Text)
			mu.Lock()
			spoilt = latest
			mu.Unlock()

			outcome := add("two")

			assert.Equal(t, "one\ntwo\n", read(file))
			assert.Equal(t, !test.ran, strings.HasPrefix(outcome.Text, "appended"+reconnected), outcome)
		})
	}
}
