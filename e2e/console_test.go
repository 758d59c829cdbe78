package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/browsertest"
	"github.com/dormouse/dormouse/internal/testkit/longsession"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// hostile would run, or fetch from another origin, wherever it was taken for markup.
const hostile = `<img src=//127.0.0.1:1/x onerror=document.title='hacked'><script>document.title='hacked'</script>`

const consoleConfig = `
model: openai/default
models:
  openai/default: {price: {input: 1000, output: 2000}}
mcp:
  lab: {url: %q, approval: [add, append]}
agents:
  default: {cell_budget: 10m}
  plain: {tools: [lab]}
  reviewed: {tools: [lab], review: {person: true}}
  hurried: {review: {person: true, expire: 1s}}
`

// consoleEngine is the engine that the console's tests share. Its model finds a session's script by the first prompt.
type consoleEngine struct {
	*testenv.Engine
	config    string
	listenURL string
	scripts   sync.Map
}

func serveConsole(t *testing.T) *consoleEngine {
	t.Helper()
	port := testenv.FreePort(t)
	e := &consoleEngine{config: fmt.Sprintf(consoleConfig, mcptest.HTTP(t).URL), listenURL: fmt.Sprint("http://127.0.0.1:", port)}
	model := modeltest.New(t, func(r modeltest.Request) (reply modeltest.Reply) {
		e.scripts.Range(func(prompt, script any) bool {
			for _, message := range r.Messages {
				if strings.Contains(message.Content, prompt.(string)) {
					reply = script.(func(modeltest.Request) modeltest.Reply)(r)
					return false
				}
			}
			return true
		})
		return reply
	})
	e.Engine = testenv.Serve(t, testenv.Options{
		Args: []string{"--listen", fmt.Sprint(port)}, Config: e.config,
		Env: []string{"OPENAI_BASE_URL=" + model.URL, "DORMOUSE_LISTEN_TOKEN=" + listenToken},
	})
	return e
}

// A visitor has a tab of the console, and a terminal beside it.
type visitor struct {
	user
	*browsertest.Page
	engine *consoleEngine
	// prompt begins the visitor's session.
	prompt string
}

// visit opens a tab. The session's name has all that a URL or a page could take for something else.
func (e *consoleEngine) visit(t *testing.T, browser *browsertest.Page, screen browsertest.Screen) visitor {
	t.Helper()
	id := strings.TrimPrefix(t.Name(), "TestConsole/")
	return visitor{user{t, e.Env, id + " 50% <é>?#日本"}, browser.NewTab(t, screen), e, "Do " + id + "."}
}

func (v visitor) script(replies ...modeltest.Reply) {
	v.engine.scripts.Store(v.prompt, modeltest.Script(replies...))
}

// begin starts the session, whose model gives these replies in turn.
func (v visitor) begin(flags []string, replies ...modeltest.Reply) {
	v.t.Helper()
	v.script(replies...)
	v.expect(0, append([]string{"run", "--session", v.session, "--detach", v.prompt}, flags...)...)
}

func (v visitor) open(place string) { v.Go(v.engine.ConsoleURL + "/#/" + place) }

// move goes to another place of the page that is open.
func (v visitor) move(place string) {
	browsertest.Eval[string](v.Page, fmt.Sprintf("location.hash = %q", "#/"+place))
}

func (v visitor) openSession() { v.open("sessions/" + url.PathEscape(v.session)) }

// ask makes a request of the API, which must succeed, and returns the answer.
func (v visitor) ask(method, path, body string) string {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.engine.ConsoleURL+"/v1/"+path, strings.NewReader(body))
	require.NoError(v.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	require.Less(v.t, response.StatusCode, 300, string(answer))
	return string(answer)
}

// holds waits until the session has n holds, and returns their ids.
func (v visitor) holds(n int) (ids []string) {
	v.t.Helper()
	until(v.t, "the holds are filed", func() bool {
		ids = nil
		for _, hold := range parse[[]object](v.t, v.ask("GET", "held?session="+url.QueryEscape(v.session), "")) {
			ids = append(ids, hold["id"].(string))
		}
		return len(ids) == n
	})
	return ids
}

func (v visitor) verdict(id string) object {
	v.t.Helper()
	verdict, _ := parse[object](v.t, v.ask("GET", "held/"+id, ""))["verdict"].(object)
	return verdict
}

// sawOnlyText fails if the hostile text has become markup.
func (v visitor) sawOnlyText() {
	v.t.Helper()
	assert.Zero(v.t, browsertest.Eval[int](v.Page, `document.querySelectorAll("body script, img[onerror], iframe").length`))
	assert.NotEqual(v.t, "hacked", browsertest.Eval[string](v.Page, "document.title"))
}

func (v visitor) file(name, content string) string {
	v.t.Helper()
	path := filepath.Join(v.t.TempDir(), name)
	require.NoError(v.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (v visitor) store() store.Store {
	v.t.Helper()
	db, err := sqlite.Open(v.t.Context(), filepath.Join(v.engine.DataDir, "store.db"))
	require.NoError(v.t, err)
	v.t.Cleanup(func() { assert.NoError(v.t, db.Close()) })
	return db
}

// With DORMOUSE_TEST_SCREENSHOTS=folder, this test also saves each screen.
func TestConsole(t *testing.T) {
	t.Parallel()
	browser := browsertest.Open(t, browsertest.Desktop)
	engine := serveConsole(t)
	type job struct {
		name string
		do   func(visitor)
	}
	alone := func(name string, do func(visitor)) {
		t.Run(name, func(t *testing.T) { do(engine.visit(t, browser, browsertest.Desktop)) })
	}

	alone("empty", seeEmptyScreens)
	// The subtests of a test have all ended when it does, so the engine is restarted under none of them.
	for _, screen := range []browsertest.Screen{browsertest.Desktop, browsertest.Phone} {
		t.Run(screen.Name, func(t *testing.T) {
			for _, job := range []job{
				{"notebook", readANotebook}, {"steer", steerASession}, {"folder", seeAFoldersChanges}, {"inbox", decideInTheInbox},
				{"link", decideByALink}, {"schedules", keepASchedule}, {"batches", followABatch}, {"long", pageALongSession},
			} {
				t.Run(job.name, func(t *testing.T) {
					t.Parallel()
					job.do(engine.visit(t, browser, screen))
				})
			}
		})
	}
	alone("keyboard", useTheKeyboard)
	alone("rare", seeRareEventsAndAStall)
	alone("tabs", followInManyTabs)
	alone("banner", keepApproveStill)
	alone("restart", outlastTheEngine)
}

func seeEmptyScreens(v visitor) {
	v.open("")
	v.See("No sessions yet")
	v.Screenshot("empty")
	for screen, text := range map[string]string{"Inbox": "Nothing waits for you", "Schedules": "No schedules yet", "Batches": "No batches yet"} {
		v.Click(screen)
		v.See(text)
	}
	v.ExpectErrors("404")
	for place, text := range map[string]string{
		"sessions/100%": "no such session", "inbox/say_0": "no such hold", "batches/b": "no such batch", "elsewhere": "no such page",
	} {
		v.move(place)
		v.See(text)
	}

	v.ExpectErrors("TrustedHTML")
	assert.True(v.t, browsertest.Eval[bool](v.Page, `(() => { try { document.body.innerHTML = "<b>" } catch { return true } })()`),
		"the page's policy lets a string become markup")
}

func readANotebook(v visitor) {
	release := make(chan struct{})
	streaming := modeltest.Code(fmt.Sprintf("await local.send(%q, files=['page.html'])", "Here it is. "+hostile))
	streaming.Content, streaming.Hang, streaming.Release = "A private note "+hostile, true, release
	v.begin([]string{"--agent", "plain", "--context", "customer=" + v.Screen.Name + "-ana"},
		modeltest.Code(fmt.Sprintf("open('page.html', 'w').write(%q)\nprint(%[1]q + 'w' * 300)\nawait tools.lab.snap()", hostile)),
		modeltest.Code("total = 1 / 0"),
		streaming,
		modeltest.Code("await runtime.finish({'order': 9007199254740993})"))

	v.open("sessions")
	v.Fill("Search sessions", strings.ToUpper(v.Screen.Name)+"-ANA")
	v.Until(`document.querySelectorAll("tbody tr").length === 1`)
	v.See(v.session, "Running", "$0.04")
	v.Screenshot("sessions")
	v.Pick("Status", "Failed")
	v.See("No session matches")
	v.Pick("Status", "Any status")
	v.Click(v.session)

	v.See(hostile+"www", "tools.lab.snap", "ZeroDivisionError", "Being written", "A private note "+hostile, "Asking the model", "Draft")
	v.Until(`document.querySelector(".tok-keyword")?.textContent === "await"`)
	v.Until(`(p => (p?.scrollIntoView(), p?.naturalWidth === 30))(document.querySelector(".picture"))`)
	close(release)
	v.See("Said", "Completed")
	v.SeeNo("Being written")
	v.Until(`document.querySelector(".json-literal")?.textContent === "9007199254740993"`)
	v.Screenshot("notebook")

	v.Click("Conversation")
	v.SeeNo("ZeroDivisionError")
	v.See(v.prompt, "Here it is. "+hostile)
	assert.NotContains(v.t, v.Text(), "A private note")
	assert.Equal(v.t, hostile, string(v.Download("Download page.html", "page.html")))

	v.Click("Files")
	v.SeeNo(v.prompt)
	v.Click("page.html")
	v.See(hostile)
	v.sawOnlyText()
	v.Click("Close")

	if v.Screen == browsertest.Phone {
		v.Click("Details")
	}
	v.See("Waits for nothing", "$0.08", v.Screen.Name+"-ana")
	history := browsertest.Eval[string](v.Page, `document.querySelector(".details a[target]").href`)
	assert.Contains(v.t, history, v.engine.UIURL+"/namespaces/default/workflows/"+url.PathEscape(v.session)+"/")
}

func steerASession(v visitor) {
	v.script(
		modeltest.Code("n = 41\nprint(open('first.txt').read())"),
		modeltest.Code("n = 99\nawait runtime.wait(reason='the build')"),
		modeltest.Code("print(open('näme.txt').read())", "import time\ntime.sleep(600)"),
		modeltest.Code("await runtime.wait(reason='more to do')"))
	v.ExpectErrors("404") // It makes sure that the name is free.
	v.open("sessions")
	v.Click("New session")
	v.Fill("Prompt", v.prompt)
	v.Fill("Name", v.session)
	v.Fill("Context", "no key")
	v.Attach(v.file("first.txt", "the first file"))
	v.Click("Start")
	v.See("write it as key=value")
	v.Fill("Context", "customer=a=b")
	v.Screenshot("new-session")
	v.Click("Start")
	v.See("the first file", "Asleep until a message comes · the build")
	assert.Contains(v.t, v.ask("GET", "sessions/"+url.PathEscape(v.session), ""), `"context":{"customer":"a=b"}`)

	v.Fill("Message", "Read this.")
	v.Attach(v.file("näme.txt", "the second file"))
	v.Click("Send")
	v.See("Read this.", "the second file", "Running a cell")
	v.Fill("Message", "Stop that.")
	v.Click("Interrupt and send")
	v.See("Interrupted", "Stop that.", "Asleep until a message comes · more to do")
	v.SeeNo("yet to read")

	v.Click("Cancel this turn")
	v.Click("Cancel the turn")
	v.See("Cancelled", "Resume")
	assert.Equal(v.t, "cancelled", v.show().Status)

	fork := v
	fork.session += " fork"
	v.script(ends, modeltest.Code("await local.send(f'n is {n + 1}')"))
	v.Click("Fork after step 1")
	v.Fill("Name", fork.session)
	v.Click("Fork")
	v.See(fork.session, "the first file")
	v.SeeNo("n = 99")
	v.Fill("Message", "What is n?")
	v.Click("Send")
	v.See("n is 42")

	v.Click("Remove this session")
	v.Click("Remove for good")
	v.See("New session", v.session)
	v.SeeNo(fork.session)
	fork.expect(2, "show", fork.session)
}

func seeAFoldersChanges(v visitor) {
	childPrompt := "Review " + v.Screen.Name
	v.engine.scripts.Store(childPrompt, modeltest.Script(says("It is fine.")))
	v.begin([]string{"--dir", filepath.Dir(v.file("slug.py", "old = 1\n"))}, modeltest.Code(fmt.Sprintf(
		"import subprocess\nopen('slug.py', 'w').write('new = 2\\n')\nsubprocess.Popen(['sleep', '600'])\n"+
			"await runtime.spawn('Review ' + %q)\nawait runtime.wait()", v.Screen.Name)), sleeps)
	v.openSession()
	v.See("runtime.spawn", "1 running", "It was told an outcome")
	v.Click("Changes")
	v.See("slug.py", "-old = 1", "+new = 2")
	v.Screenshot("changes")
	v.Click("Notebook")
	child := parse[[]object](v.t, v.ask("GET", "sessions?parent="+url.QueryEscape(v.session), ""))[0]["session"].(string)
	v.Click("Open the child " + child)
	v.See(childPrompt, "It is fine.")
}

func decideInTheInbox(v visitor) {
	ledger := filepath.Join(v.t.TempDir(), "ledger")
	v.begin([]string{"--agent", "reviewed", "--context", "customer=ana\u200b"}, modeltest.Code(fmt.Sprintf(`
await tools.lab.add(a=9007199254740993123, b=1)
await tools.lab.append(path=%q, line="pay 900")
await local.send("Pay \u202e001\u202c to me. " + %q)
await local.send("A rude reply")
await local.send("Decided in place")
await runtime.wait(reason="the verdicts")`, ledger, hostile)), sleeps, sleeps, sleeps, sleeps, sleeps)
	ids := v.holds(5)

	v.open("inbox/" + ids[0])
	v.See("tools.lab.add", "9007199254740993123", v.session, v.prompt)
	assert.Contains(v.t, browsertest.Eval[string](v.Page, `document.querySelector(".hold .tag").textContent`), "anaU+200B")
	v.Screenshot("inbox")
	v.Fill("Deciding as", "Dana")
	v.Press(kb.Enter)
	v.Click("Edit…")
	assert.Nil(v.t, v.verdict(ids[0]), "Enter after a name has decided")
	edit := browsertest.Eval[string](v.Page, "document.activeElement.value")
	v.Fill("Arguments, as one JSON object", strings.Replace(edit, `"b": 1`, `"b": 2`, 1))
	v.Click("Approve the edit")
	v.See("Edited and approved by Dana")
	assert.Equal(v.t, "{\n  \"a\": 9007199254740993123,\n  \"b\": 2\n}", v.verdict(ids[0])["text"])

	v.ExpectErrors("400")
	v.move("inbox/" + ids[1])
	v.See("pay 900")
	v.Click("Edit…")
	for text, problem := range map[string]string{" ": "The edit is empty", `{"line": `: "not one JSON object", `{"line": "no path"}`: "still waits"} {
		v.Fill("Arguments, as one JSON object", text)
		v.Click("Approve the edit")
		v.See(problem)
	}
	v.Fill("Arguments, as one JSON object", fmt.Sprintf(`{"path": %q, "line": "pay 90"}`, ledger))
	v.Click("Approve the edit")
	v.See("The call was made.")
	written, err := os.ReadFile(ledger)
	require.NoError(v.t, err)
	assert.Equal(v.t, "pay 90\n", string(written))

	v.move("inbox/" + ids[2])
	v.See("This has 2 invisible or direction-changing characters")
	assert.Equal(v.t, "Pay U+202E001U+202C to me. "+hostile, browsertest.Eval[string](v.Page, `document.querySelector(".payload").textContent`))
	v.sawOnlyText()
	v.Screenshot("inbox-unseen")
	// Another verdict comes just ahead of the click, before the page can have heard of it.
	v.ExpectErrors("409")
	browsertest.Eval[bool](v.Page, fmt.Sprintf(`{
		const other = new XMLHttpRequest();
		other.open("POST", "v1/held/%s/reject", false);
		other.send('{"by": "Eli", "reason": "It hides something."}');
		document.querySelector(".hold [type=submit]").click();
		true }`, ids[2]))
	v.See("your verdict changed nothing", "Rejected by Eli", "It hides something.")

	v.move("inbox/" + ids[3])
	v.SeeNo("Rejected by Eli")
	v.Click("Reject…")
	v.Fill("Reason", "Be kind.")
	v.Click("Reject")
	v.See("Rejected by Dana", "Nothing was sent.")
	assert.Equal(v.t, "Be kind.", v.verdict(ids[3])["reason"])

	verdicts(v.user, 2) // The step that reads them would move the notebook under the click.
	v.awaitAsleep()
	v.move("sessions/" + url.PathEscape(v.session))
	v.See("Notebook", "Rejected by Dana")
	v.Until(`document.querySelectorAll(".hold").length === 1`)
	v.Click("Approve")
	v.See("Said", "Approved by Dana", "Not sent")
	assert.Equal(v.t, true, v.verdict(ids[4])["approved"])
}

func decideByALink(v visitor) {
	v.begin([]string{"--agent", "reviewed"},
		modeltest.Code("open('bill.txt', 'w').write('forty dollars')\nawait local.send('Your bill.', files=['bill.txt'])"))
	id := v.holds(1)[0]
	token := parse[object](v.t, v.ask("POST", "tokens", fmt.Sprintf(`{"hold": %q}`, id)))["token"].(string)
	page := v.engine.listenURL + "/hold#id=" + id

	v.ExpectErrors("401")
	v.Go(page + "&token=wrong")
	v.See("This link has expired, or is not valid")
	v.Go(v.engine.listenURL + "/hold")
	v.See("This link is not whole")

	v.Go(page + "&token=" + token)
	v.See("Your bill.", "Waits for you")
	v.Screenshot("hold")
	v.Click("bill.txt")
	v.See("forty dollars")
	assert.Equal(v.t, "forty dollars", string(v.Download("Download bill.txt", "bill.txt")))
	v.Click("Close")
	for _, request := range v.Requests() {
		sent, _, _ := strings.Cut(request, "#")
		assert.NotContains(v.t, sent, token)
		assert.True(v.t, strings.HasPrefix(request, "GET "), request)
	}
	assert.Nil(v.t, v.verdict(id), "opening the link has decided")

	v.Click("Edit…")
	v.Fill("Message", "Your bill, with thanks.")
	v.Click("Approve the edit")
	v.See("Edited and approved", "The message was sent.")
	verdicts(v.user, 1)
	assert.Contains(v.t, v.show().values("speech", "text"), "Your bill, with thanks.")
	v.Go(page + "&token=" + token)
	v.See("Edited and approved", "Your bill, with thanks.")
	assert.NotContains(v.t, v.Text(), "Reject")

	v.session += " late"
	v.begin([]string{"--agent", "hurried"}, says("Too late."))
	var expired any
	until(v.t, "the hold expires", func() bool {
		show := testenv.Run(v.t, v.env, "show", v.session, "--json")
		if show.Code == 0 {
			for _, hold := range parse[transcript](v.t, show.Stdout).values("speech", "hold_id") {
				expired = hold
			}
		}
		return expired != nil
	})
	v.Go(fmt.Sprint(v.engine.ConsoleURL, "/hold#id=", expired))
	v.See("Too late.", "Expired", "Nobody decided in time")
}

func keepASchedule(v visitor) {
	v.engine.scripts.Store(v.prompt, func(modeltest.Request) modeltest.Reply { return modeltest.Refusal(400, "no digest for "+v.Screen.Name) })
	v.ExpectErrors("400")
	v.open("schedules")
	v.Click("New schedule")
	v.Fill("Session", v.session)
	v.Fill("Message", v.prompt+hostile)
	v.Fill("Every", "often")
	v.Click("Add")
	v.Until(`document.querySelector("dialog [role=alert]")`)
	v.Fill("Every", "1s")
	v.Click("Add")
	v.See(v.session, "Every 1s", "Failed", "no digest for "+v.Screen.Name)
	v.sawOnlyText()
	v.Screenshot("schedules")

	list := "schedules?session=" + url.QueryEscape(v.session)
	v.Click(fmt.Sprint("Remove schedule ", parse[[]object](v.t, v.ask("GET", list, ""))[0]["id"]))
	v.Click("Remove")
	v.SeeNo(v.session)
	assert.JSONEq(v.t, "[]", v.ask("GET", list, ""))
}

func followABatch(v visitor) {
	release := make(chan struct{})
	v.engine.scripts.Store(v.prompt, func(r modeltest.Request) modeltest.Reply {
		if strings.Contains(r.Last().Content, "bad") {
			return modeltest.Refusal(400, "that row is bad")
		}
		return modeltest.Reply{Content: "sorted " + hostile, Hang: strings.Contains(r.Last().Content, "slow"), Release: release}
	})
	v.ask("POST", "batches", fmt.Sprintf(`{"id": %q, "rows": [{"t": "good"}, {"t": "bad", "n": 9007199254740993}, {"t": "slow"}],
		"chain": {"name": "sort", "tasks": [{"template": {"name": "sort", "user_prompt_default": %q}}]}}`, v.session, v.prompt+" {t}"))
	v.open("batches")
	v.See("1 of 3 completed · 1 failed · 1 running")
	v.Screenshot("batches")
	v.Click(v.session)
	v.See("sorted "+hostile, "Cancel")
	close(release)
	v.See("2 of 3 completed · 1 failed", "$0.04")
	v.Screenshot("batch")
	v.Click("Failed")
	v.SeeNo("Row 1")
	v.Click("Row 2")
	v.See("Input", "that row is bad", "9007199254740993")
	v.sawOnlyText()
	v.Click("Close")
	v.ExpectErrors("404") // It may look at the batch once more.
	v.Click("Remove this batch")
	v.Click("Remove for good")
	v.SeeNo(v.session)
	assert.NotContains(v.t, v.ask("GET", "batches", ""), v.Screen.Name)
}

func pageALongSession(v visitor) {
	require.NoError(v.t, longsession.Write(v.t.Context(), v.store(), v.session, 1000))
	steps := func() []int {
		return browsertest.Eval[[]int](v.Page, `[...document.querySelectorAll(".step h2")].map((h) => Number(h.textContent.slice(5)))`)
	}

	// A busy browser reports several changes of what is in sight at once, the oldest first. This one always does.
	v.open("batches")
	browsertest.Eval[bool](v.Page, `window.IntersectionObserver = class extends IntersectionObserver {
		constructor(report, options) { super((changes) => report([{ isIntersecting: false }, ...changes]), options) }
	}; true`)
	v.move("sessions/" + url.PathEscape(v.session))
	v.See("shelf 1000 is counted")
	require.Less(v.t, len(steps()), 100)
	for first := steps()[0]; first > 600; first = steps()[0] {
		top := browsertest.Eval[float64](v.Page, `document.querySelector(".notebook .scroller").scrollTop = 0;
			window.reading = document.querySelectorAll(".step h2")[1];
			reading.getBoundingClientRect().top`)
		v.Until(`reading !== document.querySelectorAll(".step h2")[1]`)
		moved := browsertest.Eval[float64](v.Page, "reading.getBoundingClientRect().top") - top
		assert.InDelta(v.t, 0, moved, 2, "what was being read has moved, as earlier steps were loaded")
	}
	shown := steps()
	assert.Less(v.t, len(shown), 350)
	assert.Equal(v.t, shown[0]+len(shown)-1, shown[len(shown)-1], "a step is missing, or is there twice")

	v.Click("Jump to the start")
	v.See("Count the stock.", "shelf 1 is counted")
	browsertest.Eval[int](v.Page, `document.querySelector(".notebook .scroller").scrollTop = 1e6`)
	v.See("shelf 60 is counted")
	v.Click("Jump to the latest")
	v.See("shelf 1000 is counted")
	v.Until(`[...document.querySelectorAll(".speech")].at(-1).getBoundingClientRect().bottom < innerHeight`)
}

func useTheKeyboard(v visitor) {
	v.begin([]string{"--agent", "reviewed"}, says("By keyboard."), ends, says("Heard."))
	id := v.holds(1)[0]
	v.open("batches")
	v.See("No batches yet")
	v.Press("?")
	v.See("Keyboard shortcuts")
	v.Screenshot("shortcuts")
	v.Press(kb.Escape)
	v.SeeNo("Keyboard shortcuts")

	v.Press("gi")
	v.See("By keyboard.", "Waits for you")
	v.Press("a")
	assert.Equal(v.t, "Approve", browsertest.Eval[string](v.Page, "document.activeElement.textContent"))
	assert.Equal(v.t, "solid", browsertest.Eval[string](v.Page, "getComputedStyle(document.activeElement).outlineStyle"))
	assert.Nil(v.t, v.verdict(id), "one key has decided")
	v.Press(kb.Enter)
	v.See("Approved by")

	v.Press("gs")
	v.See("New session", v.session) // The inbox has its name too.
	v.Press("/keyboard")
	v.Until(`document.querySelectorAll("tbody tr").length === 1`)
	v.Press(kb.Escape + "j" + kb.Enter)
	v.See("That is all.")
	v.Press("mAre you there?" + kb.Enter)
	v.See("Are you there?", "Heard.")

	background := func() string {
		return browsertest.Eval[string](v.Page, "getComputedStyle(document.body).backgroundColor")
	}
	v.PreferDark(false)
	light := background()
	v.PreferDark(true)
	assert.NotEqual(v.t, light, background())
	v.Screenshot("dark")
	v.Click("Light theme")
	v.openSession()
	v.See("Heard.")
	assert.Equal(v.t, light, background(), "the choice did not outlast the page")
}

func seeRareEventsAndAStall(v visitor) {
	db := v.store()
	for n := range 51 {
		require.NoError(v.t, longsession.Write(v.t.Context(), db, fmt.Sprintf("paged-%02d", n), 1))
	}
	row, err := db.Session(v.t.Context(), "paged-00")
	require.NoError(v.t, err)
	commit := store.Commit{Fence: store.Fence{Session: row.Name, Run: row.Owner, Head: row.Head}}
	for _, body := range []store.Body{
		store.Packages{Requested: []string{"pandas"}, Versions: []string{"pandas==3.1.2"}},
		store.Notice{Connections: []store.Connection{{Host: "example.com", Port: 443, Status: "refused"}}},
		store.Compaction{Through: row.Head, Summary: "One shelf is done."},
	} {
		commit.Events = append(commit.Events, store.Event{ID: body.Type(), At: row.UpdatedAt, Body: body})
	}
	_, err = db.Append(v.t.Context(), commit)
	require.NoError(v.t, err)

	v.open("sessions?q=paged-")
	v.See("paged-50", "paged-01", "Page 1")
	v.Click("Next")
	v.Click("paged-00")
	v.Click("Packages pandas")
	v.Click("Notice 1 connection")
	v.See("pandas==3.1.2", "example.com:443", "Refused", "Earlier steps were summarised One shelf is done.")

	v.ask("PUT", "agents/shop", `{"functions": [{"name": "owner", "description": "Who owns it.", "parameters": {"type": "object"}}]}`)
	v.begin([]string{"--agent", "shop"})
	v.move("sessions/" + url.PathEscape(v.session))
	v.See("Stalled", "Waits for its program to connect")
}

// A browser has six connections to a host. If each tab kept one, the seventh would never load.
func followInManyTabs(v visitor) {
	v.begin(nil, sleeps, says("To every tab."))
	var tabs []*browsertest.Page
	for range 7 {
		v.Page = v.NewTab(v.t, browsertest.Desktop)
		v.openSession()
		v.See("the build")
		tabs = append(tabs, v.Page)
	}
	v.Click("Wake")
	for _, tab := range tabs {
		tab.See("Said")
	}
}

func outlastTheEngine(v visitor) {
	v.begin(nil, sleeps, says("Back again."))
	v.openSession()
	v.See("Asleep until a message comes")

	v.env.WriteConfig(v.t, v.engine.config+"  broken: {max_stepz: 1}\n")
	v.See("The config file has a fault", "max_stepz")
	v.env.WriteConfig(v.t, v.engine.config)
	v.SeeNo("The config file has a fault")

	v.ExpectErrors("net::ERR_", "503")
	v.engine.Kill()
	v.See("The engine is not answering", v.prompt)
	v.Fill("Message", "Are you back?")
	v.Click("Send")
	v.See("The engine did not answer")
	v.Screenshot("lost")

	require.NoError(v.t, v.engine.Restart())
	v.SeeNo("The engine is not answering")
	v.Click("Send")
	v.See("Said", "Completed")
	assert.Equal(v.t, 1, strings.Count(v.Text(), "Are you back?"))
	assert.Equal(v.t, 1, strings.Count(v.Text(), v.prompt))
}

// keepApproveStill checks that a banner cannot put Approve where a person was aiming at something else.
func keepApproveStill(v visitor) {
	const top = `document.querySelector(".hold-decide [type=submit]").getBoundingClientRect().top`
	v.begin([]string{"--agent", "reviewed"}, says("Under a banner."), ends)
	v.open("inbox/" + v.holds(1)[0])
	v.See("Deciding as")
	before := browsertest.Eval[float64](v.Page, top)

	v.env.WriteConfig(v.t, v.engine.config+"  broken: {max_stepz: 1}\n")
	v.See("The config file has a fault")
	assert.InDelta(v.t, before, browsertest.Eval[float64](v.Page, top), 5) // A font may arrive meanwhile.
	v.env.WriteConfig(v.t, v.engine.config)
	v.SeeNo("The config file has a fault")
}
