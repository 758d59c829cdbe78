package e2e_test

import (
	"context"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/browsertest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// page is a tab of a real browser.
type page struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) page {
	t.Helper()
	ctx, stop := context.WithTimeout(context.Background(), testenv.Timeout)
	t.Cleanup(stop)
	ctx, stop = browsertest.Launch(ctx, testenv.Program(t, "chromium"))
	t.Cleanup(stop)
	return page{t, ctx}
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.ctx, steps...))
}

// find waits until the page shows text.
func (p page) find(text string) {
	p.t.Helper()
	var shown string
	until(p.t, "the page shows "+text, func() bool {
		now, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("document.body.textContent"))
		require.NoError(p.t, err, "waiting for %q in:\n%s", text, shown)
		shown = now
		return strings.Contains(shown, text)
	})
}

// With DORMOUSE_TEST_SCREENSHOT=path, this test also saves the page that the README shows.
func TestWebUIShowsATurnsCodeObservationAndWait(t *testing.T) {
	t.Parallel()
	browser := openBrowser(t)
	u := user{t, testenv.NewEnv(t).With(standInModel(t,
		modeltest.Code("total = sum(n * n for n in range(101)); total"),
		modeltest.Code(`await runtime.wait(1, reason="a short nap")`),
		modeltest.Code(`await local.send(f"The sum is {total:,}.")`),
		ends)...), "alice"}
	u.start("serve").WaitReady(t)
	run := u.expect(0, "run", "--session", u.session, "Sum the squares up to 100, nap, then tell me.")
	link := regexp.MustCompile(`http://\S+`).FindString(run.Stderr)

	browser.do(chromedp.EmulateViewport(1400, 1160), chromedp.Navigate(link))
	browser.find("step 1: total = sum(n * n for n in range(101)); total")
	browser.find("waiting: a short nap")
	browser.find("step 4: ask the model")
	browser.find("The sum is 338,350.")
	if path := os.Getenv("DORMOUSE_TEST_SCREENSHOT"); path != "" {
		picture, err := chromedp.Run(browser.ctx, chromedp.CaptureScreenshot())
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, picture, 0o600))
	}

	// Only the observation has the number without its comma.
	browser.do(chromedp.Click(`//*[contains(text(), "step 1: total")]`))
	browser.find("338350")
}

func TestWebUILinksAWorkflowToTheConsole(t *testing.T) {
	t.Parallel()
	browser := openBrowser(t)
	u := newUser(t, ends)
	u.session += " (a) [b]"
	temporalCLI{t, shared.engine.Address, u.session}.workflow("execute", "--task-queue", "dormouse", "--type", "AgentTurn",
		"--input", `{"prompt": "hello", "model": "`+u.env.Get("DORMOUSE_MODEL")+`"}`)
	want := u.consoleURL(u.session)

	browser.do(chromedp.Navigate(shared.engine.UIURL+"/namespaces/default/workflows/"+url.PathEscape(u.session)),
		chromedp.Click(`//a[contains(., "User Metadata")]`))
	until(t, "the link is clicked", func() bool {
		clicked, err := chromedp.Run(browser.ctx, chromedp.Evaluate[bool](`[...document.querySelectorAll("iframe")]
			.flatMap(frame => [...frame.contentDocument?.links ?? []])
			.filter(link => link.text == "Open in the dormouse console")
			.map(link => link.click()).length > 0`, func(p *runtime.EvaluateParams) { p.UserGesture = new(true) }))
		require.NoError(t, err)
		return clicked
	})
	until(t, "a tab has the console at "+want, func() bool {
		tabs, err := chromedp.Targets(browser.ctx)
		require.NoError(t, err)
		return slices.ContainsFunc(tabs, func(tab *target.Info) bool { return tab.URL == want && strings.Contains(tab.Title, "dormouse") })
	})
}
