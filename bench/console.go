package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/server/link"
	"github.com/dormouse/dormouse/internal/testkit/browsertest"
	"github.com/dormouse/dormouse/internal/testkit/longsession"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

// whenPainted gives the page's own clock, which starts with the navigation, once a frame has had the text in view.
const whenPainted = `new Promise((resolve) => {
	const look = () => {
		const output = [...document.querySelectorAll(".output")].at(-1);
		const shown = output?.textContent.endsWith(%q) && output.getBoundingClientRect().bottom < innerHeight;
		requestAnimationFrame(shown ? () => resolve(performance.now()) : look);
	};
	look();
})`

// measureConsole times the opening of a long session in Chromium, beside that of a short one.
func measureConsole(ctx context.Context) error {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		fmt.Println("console: skipped, as chromium is not on PATH")
		return nil //nolint:nilerr // The other measurements go on.
	}
	model := modeltest.Instant(func(int) modeltest.Reply { return modeltest.Text("Done.") })
	return withRig(ctx, model, func(r *rig) error {
		browser, stop := browsertest.Launch(ctx, chromium)
		defer stop()
		if err := chromedp.Do(browser, chromedp.EmulateViewport(browsertest.Desktop.Width, browsertest.Desktop.Height)); err != nil {
			return err
		}
		for _, length := range []int{10, 10_000} {
			name := fmt.Sprint("steps-", length)
			if err := longsession.Write(ctx, r.Store, name, length); err != nil {
				return err
			}
			var opening harness.Samples
			for range *rounds {
				took, err := timeOpening(browser, link.Session(r.ConsoleURL, name), fmt.Sprintf("shelf %d is counted", length))
				if err != nil {
					return err
				}
				opening.Add(took)
			}
			opening.Report(fmt.Sprintf("the console opens a session of %d steps", length), "ms", 1000)
		}
		return nil
	})
}

// timeOpening loads a page with an empty cache.
func timeOpening(browser context.Context, address, lastOutput string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(browser, time.Minute)
	defer cancel()
	if _, err := chromedp.Call(ctx, network.ClearBrowserCache, cdp.Empty{}); err != nil {
		return 0, err
	}
	if err := chromedp.Do(ctx, chromedp.Navigate("about:blank"), chromedp.Navigate(address)); err != nil {
		return 0, err
	}
	ms, err := chromedp.Run(ctx, chromedp.Evaluate[float64](fmt.Sprintf(whenPainted, lastOutput), chromedp.EvalAwaitPromise))
	return time.Duration(ms * float64(time.Millisecond)), err
}
