package config_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/adrg/xdg"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

func TestProfileIsReadWithPathsFromTheFilesFolder(t *testing.T) {
	home := newHome(t)
	dir := filepath.Join(xdg.ConfigHome, "dormouse")
	require.NoError(t, os.WriteFile(filepath.Join(home, "brief.md"), []byte("Be kind."), 0o600))
	s := given{file: `
agents:
  helper: {review: person}
  bare:
  quiet: {nudge: false, options: {reasoning-effort: low, Temperature: 0, max_tokens: 4_000, stop: END}}
  support:
    system_file: ~/brief.md
    model: scripted/replies.yaml
    python: .venv/bin/python
    network: Web
    allow_read: [data, ~/docs]
    allowWrite: out
    tools: [crm, billing/balance, {name: billing/refund, approval: required}]
    review:
      rules: [{reject: '\d{16}', reason: a card}, {hold: refund}, {max_length: 500}]
      model: No promises.
      expire: 1d
    budget: {tokens: 100_000, usd: $2.50, per: 1d}
    nudge: true
    max_steps: 9
    cell_budget: 90
    spawn: helper
    max_children: 2
    max_depth: 1
models:
  scripted/replies.yaml: {context_window: 8000, price: {input: 0.15, output: 1, cached_input: 0}}
  a/blind: {pictures: false, price: {input: 1, output: 2, cache_write: $1.25}}
  a/sighted: {pictures: true}
`}.settings(t)
	script := "scripted/" + filepath.Join(dir, "replies.yaml")
	assert.Equal(t, map[string]config.Agent{
		"bare":   {},
		"helper": {Review: delivery.Policy{Person: true}},
		"quiet":  {NoNudge: true, Options: api.ModelOptions{ReasoningEffort: "low", Temperature: new(0.0), MaxTokens: 4000, Stop: []string{"END"}}},
		"support": {
			System: "Be kind.", Model: script, Python: filepath.Join(dir, ".venv/bin/python"), Network: "web",
			AllowRead: []string{filepath.Join(dir, "data"), filepath.Join(home, "docs")}, AllowWrite: []string{filepath.Join(dir, "out")},
			Tools: []string{"crm", "billing/balance", "billing/refund"}, Approval: []string{"billing/refund"},
			Review: delivery.Policy{
				Rules: []delivery.Rule{
					{Match: regexp.MustCompile(`\d{16}`), Status: store.SpeechRejected, Reason: "a card"},
					{Match: regexp.MustCompile("refund"), Status: store.SpeechHeld},
					{MaxLength: 500, Status: store.SpeechRejected},
				},
				Model: &delivery.ModelReview{Instructions: "No promises."}, Expire: 24 * time.Hour,
			},
			Budget: api.Budget{Tokens: 100_000, USD: 2.5, Per: api.Duration(24 * time.Hour)},
			Nudge:  true, MaxSteps: 9, CellBudget: 90 * time.Second, Spawn: []string{"helper"}, MaxChildren: 2, MaxDepth: 1,
		},
	}, s.Agents)
	assert.Equal(t, map[string]llm.Facts{
		script:      {ContextWindow: 8000, Price: &llm.Price{Input: 0.15, Output: 1, CachedInput: new(0.0)}},
		"a/blind":   {TextOnly: true, Price: &llm.Price{Input: 1, Output: 2, CacheWrite: new(1.25)}},
		"a/sighted": {},
	}, s.Models)
}

func TestNoProfileCanWaiveAToolsOwnApproval(t *testing.T) {
	newHome(t)
	s := given{file: `
agents: {a: {tools: [{name: crm, approval: none}, mail, shop]}}
mcp:
  crm: {command: crm, approval: required}
  mail: {command: mail, approval: [send]}
http:
  shop: {url: "https://example.com", methods: [get, post], approval: [POST]}
`}.settings(t)
	assert.Equal(t, []string{"crm", "mail/send", "shop/post"}, s.Approval())
}

func TestWebhookIsUnreadyUntilItsVariablesAreSet(t *testing.T) {
	newHome(t)
	s := given{
		env:  map[string]string{"HOOK_URL": "https://example.com/in", "HOOK_SECRET": ""},
		file: `webhooks: {w: {url: "${HOOK_URL}", secret_env: HOOK_SECRET, events: Held, give_up: 1h}}`,
	}.settings(t)
	webhook := s.Webhooks["w"].Expand()
	require.NoError(t, webhook.Validate())
	assert.Contains(t, webhook.Unready, "lacks HOOK_SECRET:")

	t.Setenv("HOOK_SECRET", "whsec_a2V5")
	assert.Equal(t, delivery.Webhook{
		URL: "https://example.com/in", Secret: "whsec_a2V5", Headers: map[string]string{}, Events: []string{"held"},
		Format: delivery.FormatStandard, GiveUp: time.Hour,
	}, s.Webhooks["w"].Expand())
}

func TestSampleLoadsAsItIsAndWithItsExamplesOn(t *testing.T) {
	newHome(t)
	assert.Empty(t, given{file: config.Sample("")}.settings(t).Model)
	assert.Equal(t, "ollama/qwen3:$1 #8b", given{file: config.Sample("ollama/qwen3:$1 #8b")}.settings(t).Model)

	s := given{file: regexp.MustCompile(`(?m)^# `).ReplaceAllString(config.Sample(""), "")}.settings(t)
	support := s.Agents["support"]
	assert.Equal(t, []string{"shop/post"}, s.Approval())
	assert.True(t, support.Review.Person)
	assert.NotNil(t, s.Models[support.Model].Price)
	assert.Equal(t, delivery.FormatSlack, s.Webhooks["team"].Format)
}

func TestBadEntryIsRefusedByNameWithAdvice(t *testing.T) {
	agent := func(fields string) string { return "agents: {a: {" + fields + "}}" }
	service := func(fields string) string { return "http: {h: {" + fields + "}}" }
	webhook := func(fields string) string { return "webhooks: {w: {" + fields + "}}" }
	const slack = "format: slack, url: 'https://example.com/s3cret', "
	for file, want := range map[string]string{
		agent("sytem: x"): `agents.a.sytem in .* unknown key`,
		agent("system: x, system_file: config.yaml"):                            `keep one`,
		agent("system_file: none.md"):                                           `system_file in .*none.md`,
		agent("model: gpt-4o"):                                                  `agents.a.model in .* PROVIDER/NAME`,
		agent("network: some"):                                                  `none, web or all`,
		agent("tools: 'a, b'"):                                                  `in a list such as`,
		agent("tools: [a, {approval: required}]"):                               `tools\[1\] in .* not a tool`,
		agent("tools: [{name: a, approval: requird}]"):                          `approval in .* use required`,
		agent("tools: [{name: a/b, approval: [c]}]"):                            `one function`,
		agent("review: human"):                                                  `review in .* use none, person`,
		agent("review: {rules: [{reason: x}]}"):                                 `rules\[0\] in .* one of reject, hold`,
		agent("review: {rules: [{hold: a, reject: b}]}"):                        `one of reject, hold`,
		agent("review: {rules: [{hold: '(?=a)'}]}"):                             `hold in .* RE2`,
		agent(`review: {rules: [{hold: "\bpin"}]}`):                             `single quotes`,
		agent("review: {rules: [{hold: [a]}]}"):                                 `single quotes`,
		agent("review: {model: openai/gpt-4o}"):                                 `no instructions`,
		agent("budget: {per: 1d}"):                                              `budget in .* nothing to renew`,
		agent("budget: {usd: 0}"):                                               `no limit`,
		agent("budget: {usd: '1,50'}"):                                          `usd in .* such as 2.50`,
		agent("spawn: [b]"):                                                     `agents.a.spawn in .* no profile "b"`,
		agent("options: {effort: low}"):                                         `agents.a.options in .* unknown key "effort": .*reasoning_effort`,
		agent("options: {temperature: warm}"):                                   `agents.a.options in .* temperature: got "warm", want a number`,
		agent("options: low"):                                                   `agents.a.options in .* keys and values`,
		agent("nudge: seldom"):                                                  `agents.a.nudge in .* true or false`,
		"models: {a/b: {pictures: some}}":                                       `models.a/b.pictures in .* true or false`,
		"models: {a/b: {price: {input: 1, output: 1, cache_write: -1}}}":        `price.cache_write in .* such as 2.50`,
		"models: {gpt-4o: {}}":                                                  `PROVIDER/NAME`,
		"models: {a/b: {price: {input: 1}}}":                                    `give input and output`,
		service(""):                                                             `http.h in .* base_url`,
		service("url: 'https://example.com/${KEY}'"):                            `only its headers`,
		service("url: 'https://example.com', methods: []"):                      `list is empty`,
		service("url: 'https://example.com', methods: [GET], approval: [PSOT]"): `"PSOT", which is not among`,
		webhook("url: 'https://example.com/s3cret'"):                            `webhooks.w in .*openssl`,
		webhook("url: '${URL}'"):                                                `always signed`,
		webhook("url: '${URL:-s3cret}'"):                                        `only a variable's name`,
		webhook("url: '${URL}', secret: s3cret!"):                               `base64`,
		webhook("url: '${URL}', secret_env: whsec_s3cret="):                     `not a variable's name`,
		webhook("url: '${URL}', secret: a, secret_env: B"):                      `keep one`,
		webhook(slack + "events: [said]"):                                       `not an event`,
		webhook(slack + "agents: [default, b]"):                                 `webhooks.w.agents in .* no profile "b"`,
	} {
		newHome(t)
		_, _, err := given{file: file}.load(t)
		require.Error(t, err, file)
		assert.Regexp(t, want, err.Error(), file)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
