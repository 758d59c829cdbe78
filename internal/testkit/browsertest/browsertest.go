// Package browsertest drives a real Chromium as a person would: by what a page shows, and by the names of its controls.
// It knows nothing of any one page.
package browsertest

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// Launch returns the context of a new headless browser, which starts at its first action and ends with stop.
func Launch(ctx context.Context, chromium string) (_ context.Context, stop func()) {
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(chromium), chromedp.WSURLReadTimeout(testenv.Timeout)}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "hide-scrollbars", "disable-dev-shm-usage",
		"disable-background-networking", "disable-component-update", "disable-sync", "force-prefers-reduced-motion",
		"disable-background-timer-throttling", "disable-backgrounding-occluded-windows", "disable-renderer-backgrounding",
		"disable-extensions", "disable-default-apps", "disable-breakpad", "process-per-site",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	// As root, Chromium does not start with its sandbox.
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0))

	ctx, stopAllocator := chromedp.NewExecAllocator(ctx, options...)
	ctx, stopBrowser := chromedp.NewContext(ctx)
	return ctx, func() {
		stopBrowser()
		stopAllocator()
	}
}

// A Screen is the size of a window, in CSS pixels.
type Screen struct {
	Name          string
	Width, Height int64
	Touch         bool
}

// The screens that a page must work on.
var (
	Desktop = Screen{"desktop", 1360, 860, false}
	Phone   = Screen{"phone", 375, 760, true}
)

// A Page is a tab. Its test fails if it logs an error, asks anything of a host that it was not sent to, or
// scrolls sideways.
type Page struct {
	Screen Screen

	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	hosts    []string
	requests []string
	faults   []string
	expected []string
}

// Open starts a browser for a test, or skips the test if there is none.
func Open(t *testing.T, screen Screen) *Page {
	t.Helper()
	ctx, stop := Launch(context.Background(), testenv.Program(t, "chromium"))
	t.Cleanup(stop)
	return newPage(ctx, t, screen)
}

// NewTab opens another tab of the same browser, which lasts as long as t. Each tab believes that it is in view.
func (p *Page) NewTab(t *testing.T, screen Screen) *Page {
	t.Helper()
	ctx, stop := chromedp.NewContext(p.ctx)
	t.Cleanup(stop)
	return newPage(ctx, t, screen)
}

func newPage(ctx context.Context, t *testing.T, screen Screen) *Page {
	t.Helper()
	p := &Page{Screen: screen, t: t, ctx: ctx}
	require.NoError(t, chromedp.Listen(ctx, p.noteRequest))
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Type == "error" || message.Type == chromedp.ConsoleException {
				p.fault("the console says: %s (%s)", message.Text, message.URL)
			}
		}
	}()
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		assert.Empty(t, p.faults)
	})

	var options []chromedp.EmulateViewportOption
	if screen.Touch {
		options = append(options, chromedp.EmulateMobile, chromedp.EmulateTouch)
	}
	p.do(chromedp.EmulateViewport(screen.Width, screen.Height, options...))
	call(p, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	return p
}

func (p *Page) noteRequest(event any) {
	sent, ok := event.(*network.EventRequestWillBeSent)
	if !ok || strings.HasPrefix(sent.Request.URL, "data:") {
		return
	}
	address, err := url.Parse(sent.Request.URL)
	p.mu.Lock()
	p.requests = append(p.requests, sent.Request.Method+" "+sent.Request.URL)
	known := err == nil && slices.Contains(p.hosts, address.Host)
	p.mu.Unlock()
	if !known {
		p.fault("the page asked for %s", sent.Request.URL)
	}
}

func (p *Page) fault(format string, args ...any) {
	fault := fmt.Sprintf(format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.expected, func(text string) bool { return strings.Contains(fault, text) }) {
		p.faults = append(p.faults, fault)
	}
}

// ExpectErrors lets the page log errors that hold one of the texts. A browser logs each request that fails.
func (p *Page) ExpectErrors(texts ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expected = append(p.expected, texts...)
}

// Requests returns each request so far, as in "GET http://…".
func (p *Page) Requests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

func run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, stop := context.WithTimeout(p.ctx, testenv.Timeout)
	defer stop()
	result, err := chromedp.Run(ctx, action)
	require.NoError(p.t, err)
	return result
}

func (p *Page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	run(p, chromedp.Steps(steps...))
}

func call[P, R any](p *Page, command cdp.Command[P, R], params P) R {
	p.t.Helper()
	return run(p, func(ctx context.Context, target *chromedp.Target) (R, error) {
		return cdp.Call(ctx, target, command, params)
	})
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	return run(p, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Go loads an address afresh, even if only its fragment is new.
func (p *Page) Go(address string) {
	p.t.Helper()
	sent, _, _ := strings.Cut(address, "#")
	parsed, err := url.Parse(sent)
	require.NoError(p.t, err)
	p.mu.Lock()
	first := p.hosts == nil
	p.hosts = append(p.hosts, parsed.Host)
	p.mu.Unlock()
	if !first {
		p.do(chromedp.Navigate("about:blank"))
	}
	p.do(chromedp.Navigate(address))
}

// Text returns all that the page shows.
func (p *Page) Text() string {
	p.t.Helper()
	return Eval[string](p, `document.body?.innerText ?? ""`)
}

// Until waits until a JavaScript expression is true.
func (p *Page) Until(expression string) {
	p.t.Helper()
	p.await(expression, func() bool { return Eval[bool](p, "Boolean("+expression+")") })
}

func (p *Page) await(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(testenv.Timeout); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			require.FailNow(p.t, "gave up waiting for "+what, "The page shows:\n%s", p.Text())
		}
	}
}

// See waits until the page shows all of the texts.
func (p *Page) See(texts ...string) {
	p.t.Helper()
	p.await(fmt.Sprintf("%q", texts), func() bool {
		shown := p.Text()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
	assert.Empty(p.t, Eval[[]string](p, inPage("faults")), "on the page that shows %q", texts)
}

// SeeNo waits until the page does not show the text.
func (p *Page) SeeNo(text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("%q to go", text), func() bool { return !strings.Contains(p.Text(), text) })
}

//go:embed page.js
var script string

// inPage returns an expression that calls one of the functions of page.js.
func inPage(function string, args ...string) string {
	list, _ := json.Marshal(append([]string{}, args...)) // Strings always can be.
	return fmt.Sprintf("{\n%s\n%s(...%s) }", script, function, list)
}

// Click waits for a control with the name, which nothing covers and which has stopped moving, and clicks it.
func (p *Page) Click(name string) {
	p.t.Helper()
	var at []float64
	p.await(fmt.Sprintf("a control named %q", name), func() bool {
		before := at
		at = Eval[[]float64](p, inPage("reach", name))
		return at != nil && slices.Equal(at, before)
	})
	p.do(chromedp.MouseClickXY(at[0], at[1]))
}

// Fill replaces the text of the field with the name.
func (p *Page) Fill(name, text string) {
	p.t.Helper()
	p.Click(name)
	Eval[chromedp.Void](p, "document.activeElement.select()")
	call(p, input.InsertText, input.InsertTextParams{Text: text})
}

// Pick chooses an option, by its text, of the list with the name.
func (p *Page) Pick(name, option string) {
	p.t.Helper()
	p.await(fmt.Sprintf("the option %q of %q", option, name), func() bool { return Eval[bool](p, inPage("pick", name, option)) })
}

// Press types keys. Package kb of chromedp names those that are not characters.
func (p *Page) Press(keys string) {
	p.t.Helper()
	for _, key := range keys {
		// A key's text goes with its keyDown, as from a keyboard. Sent apart, a page could not prevent it.
		events := kb.Encode(key)
		down, up := *events[0], *events[len(events)-1]
		down.Text = events[1].Text
		call(p, input.DispatchKeyEvent, down)
		call(p, input.DispatchKeyEvent, up)
	}
}

// Attach picks files in the page's last field for them.
func (p *Page) Attach(paths ...string) {
	p.t.Helper()
	p.do(chromedp.SetUploadFiles(chromedp.JSPath(`[...document.querySelectorAll("input[type=file]")].at(-1)`), paths))
}

// downloading is held for each download, since all tabs of a browser save to the folder that was set last.
var downloading sync.Mutex

// Download clicks a control, and returns the content of the file that the browser then saves under the name.
func (p *Page) Download(control, name string) (content []byte) {
	p.t.Helper()
	downloading.Lock()
	defer downloading.Unlock()
	dir := p.t.TempDir()
	_, err := chromedp.CallBrowser(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	require.NoError(p.t, err)
	p.Click(control)
	p.await("the download of "+name, func() bool {
		content, err = os.ReadFile(filepath.Join(dir, name)) // It has another name until it is whole.
		return err == nil && len(content) > 0
	})
	return content
}

// PreferDark sets the colour scheme that the system asks for.
func (p *Page) PreferDark(dark bool) {
	p.t.Helper()
	scheme := map[bool]string{false: "light", true: "dark"}[dark]
	call(p, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
}

// Screenshot saves the page in the folder DORMOUSE_TEST_SCREENSHOTS, if that is set.
func (p *Page) Screenshot(name string) {
	p.t.Helper()
	dir := os.Getenv("DORMOUSE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	call(p, page.BringToFront, cdp.Empty{})
	picture := run(p, chromedp.CaptureScreenshot())
	require.NoError(p.t, os.WriteFile(filepath.Join(dir, name+"-"+p.Screen.Name+".png"), picture, 0o600))
}
