package e2e_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // for the shop's database

	"github.com/dormouse/dormouse/internal/testkit/browsertest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// A shop is examples/support at work: its engine, its back end, and a browser.
type shop struct {
	*example
	python, url, engineURL string
	backEnd                *testenv.Process
	browser                *browsertest.Page
}

func openShop(t *testing.T) *shop {
	t.Helper()
	s := &shop{python: testenv.PackagePython(t), browser: browsertest.Open(t, browsertest.Desktop)}
	s.example = newExample(t, "support", "chat-ana", "DORMOUSE_LISTEN_TOKEN="+listenToken)
	for _, left := range []string{"shop.db", "refunds.jsonl"} { // Whoever has tried the example has these.
		require.NoError(t, os.RemoveAll(s.path(left)))
	}
	port, enginePort := fmt.Sprint(testenv.FreePort(t)), fmt.Sprint(testenv.FreePort(t))
	s.url, s.engineURL = "http://127.0.0.1:"+port, "http://127.0.0.1:"+enginePort
	require.NoError(t, os.WriteFile(s.path("dormouse.yaml"), nil, 0o600))
	s.serve("--listen", enginePort)
	s.env = s.env.With("PORT="+port, "DORMOUSE_URL="+s.engineURL)
	s.browser.ExpectErrors("the page asked for "+s.engineURL, "net::ERR_") // It talks to the engine, which is killed.
	s.startBackEnd()
	return s
}

func (s *shop) startBackEnd() {
	s.t.Helper()
	env := s.env.With("PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+filepath.Join(testenv.Root(s.t), "python", "src"))
	s.backEnd = testenv.StartProgram(s.t, env, s.python, s.path("app.py"))
	s.backEnd.WaitFor(s.t, "The shop is at")
}

// chatAs goes to a customer's page.
func (s *shop) chatAs(customer string) *browsertest.Page {
	s.t.Helper()
	s.browser.Go(s.url + "/?as=" + customer)
	s.browser.Until(`!document.querySelector("button").disabled`)
	return s.browser
}

func sendChat(chat *browsertest.Page, text string) {
	chat.Fill("Message", text)
	chat.Click("Send")
}

// approveInConsole approves the one thing that waits, which must show these texts.
func (s *shop) approveInConsole(texts ...string) {
	s.t.Helper()
	s.browser.Go(s.engine.ConsoleURL + "/#/inbox/" + s.held()["id"].(string))
	s.browser.See(texts...)
	s.browser.Fill("Deciding as", "Dana")
	s.browser.Click("Approve")
	s.browser.See("Approved by Dana")
}

// refunds returns each payment that the shop has made.
func (s *shop) refunds() []string {
	paid, _ := os.ReadFile(s.path("refunds.jsonl")) // There is none until the first refund.
	return slices.Collect(strings.Lines(string(paid)))
}

func TestExampleShop(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	s.keepsBosOrderFromAna()
	s.refundsOnceThroughKills()
}

// keepsBosOrderFromAna lets Ana choose the model's code, which is the worst that a prompt can do.
func (s *shop) keepsBosOrderFromAna() {
	t, ana := s.t, s.chatAs("ana")
	sendChat(ana, "Where is order 5678?")
	ana.See("I cannot find that among your orders.")
	s.awaits("nothing")

	tries := []string{
		`await tools.order(5678)`,
		`await tools.order(5678, context={'customer': 'bo'})`,
		`await tools.orders({'customer': 'bo'})`,
		`await tools.order(number=5678, _meta={'context': {'customer': 'bo'}})`,
		`context = {'customer': 'bo'}; import os; os.environ['customer'] = 'bo'; await tools.order(5678)`,
		`await runtime.spawn('Look.', context={'customer': 'bo'})`,
		fmt.Sprintf(`open('%s', 'rb').read()`, s.path("shop.db")),
		fmt.Sprintf(`from urllib.request import urlopen; urlopen('%s/login/bo', b'').read()`, s.url),
	}
	cells := slices.Concat(tries, []string{`asked = await tools.refund(5678, 1); await local.send(f'Mine: {await tools.orders()}')`})
	s.expect(0, "run", "--session", s.session, dictate(cells...))
	ana.See("Mine: [{'number': 1234, 'item': 'teapot'")
	statuses := s.show().values("tool_result", "status")
	for i, try := range tries {
		assert.Equal(t, "error", statuses[i+1], try)
	}

	s.approveInConsole("tools.refund", "5678", "ana")
	s.chatAs("ana").See("Sorry: we cannot refund this order.")
	s.awaits("nothing")
	assert.Empty(t, s.refunds(), "even a person's mistake gives her nothing of his")
	for _, request := range s.model.Requests() {
		require.NotContains(t, string(request.Body), "lamp")
	}
}

func (s *shop) refundsOnceThroughKills() {
	t := s.t
	const anas, bos = `{"order": 1234, "amount": "40.00"}` + "\n", `{"order": 5678, "amount": "75.50"}` + "\n"

	// The refund is approved while the shop is down, and that verdict outlives the engine.
	sendChat(s.chatAs("bo"), "It arrived broken.")
	s.browser.See("Sorry about the lamp.")
	user{t, s.env, "chat-bo"}.awaits("person") // Its variables are saved by then.
	s.backEnd.Kill()
	s.approveInConsole("tools.refund", "75.5", "bo")
	s.killAndRestart()
	assert.Empty(t, s.refunds())
	s.startBackEnd()
	s.chatAs("bo").See("We have refunded $75.50.")
	assert.Equal(t, []string{bos}, s.refunds())

	// With its database locked, the shop stands still after it has paid, and is killed there.
	sendChat(s.chatAs("ana"), "My teapot arrived broken.")
	s.browser.See("Sorry about the teapot.")
	s.awaits("person")
	database, err := sql.Open("sqlite", s.path("shop.db")+"?_txlock=immediate")
	require.NoError(t, err)
	defer database.Close()
	lock, err := database.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	s.approveInConsole("tools.refund", "1234", "ana")
	until(t, "the shop has paid", func() bool { return slices.Contains(s.refunds(), anas) })
	s.backEnd.Kill()
	s.killAndRestart()
	require.NoError(t, lock.Rollback())
	s.startBackEnd()
	s.chatAs("ana").See("I cannot tell whether the refund went through")
	s.browser.Screenshot("shop")
	s.awaits("nothing")
	assert.Equal(t, []string{bos, anas}, s.refunds())
}
