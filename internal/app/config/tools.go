package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools/service"
)

// This file has the sections that name other programs: MCP servers, HTTP services and webhooks. Their
// keys stay out of the config file, which refers to the worker's variables as ${NAME}.

// MCPServer is an entry under `mcp`. It has a Command or a URL.
type MCPServer struct {
	// A program and its arguments, as a list or as words. No shell reads it.
	Words   commandWords `yaml:"command"`
	Command string       `yaml:"-"` // the program; its arguments have joined Args
	// More arguments.
	Args []string `yaml:"args"`
	// Variables for the program. They may hold `${NAME}`.
	Env Interpolated `yaml:"env" is:"template"`
	// Its working folder. Default: the config file's
	Dir string `yaml:"dir" is:"path"`
	// A streamable HTTP endpoint, in place of the four keys above.
	URL string `yaml:"url" is:"url"`
	// Headers for each request. They may hold `${NAME}`.
	Headers Interpolated `yaml:"headers" is:"template"`
	// The keys of the context that its tools read from `_meta`. No call is made without them.
	Needs []string `yaml:"needs"`
	// How long one call may take. Default: `5m`
	Timeout time.Duration `yaml:"timeout"`
	// `required`, or a list of the tools whose calls wait for a person. Chains and ReAct loops are refused those.
	Approval approval `yaml:"approval"`
}

// Variables names, in order, the variables that the entry reads.
func (m MCPServer) Variables() []string { return variables(m.Env, m.Headers) }

// Fingerprint is a text that differs if the entry does. The stored ids of evaluations' runs hash it, so a
// change to its form has them all run again.
func (m MCPServer) Fingerprint() string {
	return fmt.Sprintf("config.MCPServer{Command:%q, Args:%#v, Env:%#v, Dir:%q, URL:%q, Headers:%#v, Timeout:%d, approval:%#v}",
		m.Command, m.Args, m.Env, m.Dir, m.URL, m.Headers, m.Timeout, m.Approval)
}

func (m MCPServer) complete(name string, at *place) (MCPServer, error) {
	for _, key := range m.Needs {
		if err := api.CheckContextKey(key); err != nil {
			return m, at.child("needs").errorf("%w", err)
		}
	}
	switch hasCommand := m.Words.words != nil; {
	case name == "" || strings.ContainsAny(name, "/,"):
		return m, at.errorf("tools are listed as SERVER/TOOL,SERVER, so a server needs a name with no slash or comma: rename it")
	case slices.ContainsFunc(slices.Concat(m.Words.words, m.Args, []string{m.URL}), httpclient.MentionsContext):
		return m, at.errorf("%w", httpclient.ErrContextElsewhere)
	case !hasCommand && m.URL == "":
		return m, at.errorf("it names no server: add a command or a url")
	case m.URL != "" && (hasCommand || m.Args != nil || m.Env != nil || m.Dir != ""):
		return m, at.errorf("command, args, env and dir are for a server with no url: remove them, or the url")
	case m.URL != "":
		return m, nil
	case m.Headers != nil:
		return m, at.errorf("headers are for a server with a url: give a command its keys in env")
	}
	words, err := m.Words.split(at.dir())
	if err != nil {
		return m, at.child("command").errorf("%w", err)
	}
	m.Command = words[0]
	m.Args = append(words[1:], m.Args...)
	m.Dir = cmp.Or(m.Dir, at.dir()) // So that a relative path among the arguments starts there too.
	return m, nil
}

// commandWords are a program and its arguments: a list, or one line of words.
type commandWords struct {
	words  []string
	isLine bool
}

func (c *commandWords) UnmarshalYAML(node *yaml.Node) (err error) {
	c.isLine = node.Kind == yaml.ScalarNode
	c.words, err = texts(node)
	return err
}

// split returns the program and its arguments. A line that names a file is a path with spaces in it.
func (c commandWords) split(dir string) (words []string, err error) {
	words = c.words
	if c.isLine {
		if file, err := absolute(words[0], dir); err != nil || !exists(file) {
			if strings.ContainsAny(words[0], `"'\|&;$`) {
				return nil, errors.New("no shell reads it: write it as a list, such as [python, my server.py]")
			}
			words = strings.Fields(words[0])
		}
	}
	if len(words) == 0 || words[0] == "" {
		return nil, errors.New("it is empty: name a program")
	}
	if strings.Contains(words[0], "/") {
		words[0], err = absolute(words[0], dir)
	}
	return words, err
}

// Service is an entry under `http`.
type Service struct {
	// Where every request goes. Default: required
	BaseURL string `yaml:"base_url" is:"url"`
	// Another name for `base_url`.
	URL string `yaml:"url" is:"url"`
	// Any of `GET`, `HEAD`, `POST`, `PUT`, `PATCH` and `DELETE`. Default: `GET`
	Methods filter `yaml:"methods"`
	// Headers for each request. They may hold `${NAME}`, and `${context.KEY}` for a key of the turn's context.
	Headers Interpolated `yaml:"headers"`
	// What the model is told. List the paths here.
	Description string `yaml:"description"`
	// How long one call may take. Default: `30s`
	Timeout time.Duration `yaml:"timeout"`
	// `required`, or a list of the methods whose calls wait for a person.
	Approval approval `yaml:"approval"`
}

// Variables names, in order, the variables that the entry reads.
func (s Service) Variables() []string { return variables(s.Headers) }

// Expand fills in the variables. One that is unset is empty.
func (s Service) Expand() service.Service { return s.with(s.Headers.Expand()) }

func (s Service) with(headers map[string]string) service.Service {
	return service.Service{BaseURL: s.BaseURL + s.URL, Methods: s.Methods, Headers: headers, Description: s.Description, Timeout: s.Timeout}
}

func (s Service) complete(name string, at *place) (Service, error) {
	written := s.with(s.Headers)
	switch {
	case name == "" || strings.ContainsAny(name, "/,"):
		return s, at.errorf("tools are listed as NAME/FUNCTION, so a service needs a name with no slash or comma: rename it")
	case (s.BaseURL == "") == (s.URL == ""):
		return s, at.errorf("it needs one address: give a base_url, and no url beside it")
	case httpclient.MentionsContext(written.BaseURL + s.Description):
		return s, at.errorf("%w", httpclient.ErrContextElsewhere)
	case strings.Contains(written.BaseURL, "${"):
		return s, at.errorf("only its headers may hold a variable: write the base_url out")
	}
	for _, header := range slices.Sorted(maps.Keys(s.Headers)) {
		// The worker fills in the context at each call, and Validate checks its keys.
		if strings.Contains(strings.ReplaceAll(reference.ReplaceAllString(s.Headers[header], ""), "${context.", ""), "${") {
			return s, at.child("headers").child(header).errorf("only a variable's name may follow ${: write it like ${MY_API_KEY}, or ${context.KEY} for a key of the context")
		}
	}
	if err := httpclient.Validate(written); err != nil {
		return s, at.errorf("%w", err)
	}
	for i, method := range s.Approval.some {
		if !slices.Contains(httpclient.Methods(written), strings.ToUpper(method)) {
			return s, at.errorf("approval names %q, which is not among its methods: list it there too, or take it out", method)
		}
		s.Approval.some[i] = strings.ToLower(method) // A method's function has its name in lower case.
	}
	return s, nil
}

// approval says which of a tool's functions wait for a person.
type approval struct {
	all  bool
	some []string
}

// UnmarshalYAML takes functions only as a list, or a misspelt "required" would pass for one.
func (a *approval) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind != yaml.ScalarNode {
		a.some, err = texts(node)
		return err
	}
	switch strings.ToLower(node.Value) {
	case "required", "true":
		a.all = true
	case "none", "false":
	default:
		return fmt.Errorf("%q is not a choice: use required, none, or a list in [brackets] of what needs it", node.Value)
	}
	return nil
}

// under returns what needs approval of the tool with this name, as NAME or NAME/FUNCTION.
func (a approval) under(name string) (names []string) {
	if a.all {
		return []string{name}
	}
	for _, function := range a.some {
		names = append(names, name+"/"+function)
	}
	return names
}

// Approval names, as NAME or NAME/FUNCTION, what servers and services themselves ask approval for.
func (s *Settings) Approval() (names []string) {
	for name, server := range s.MCP {
		names = append(names, server.Approval.under(name)...)
	}
	for name, service := range s.HTTP {
		names = append(names, service.Approval.under(name)...)
	}
	slices.Sort(names)
	return names
}

// Webhook is an entry under `webhooks`.
type Webhook struct {
	// Where to post. It may hold `${NAME}`, as `secret` and `headers` may. Default: required
	URL string `yaml:"url" is:"template"`
	// `standard`, or `slack` for an incoming webhook of Slack's. Default: `standard`
	Format delivery.Format `yaml:"format" is:"standard|slack"`
	// `whsec_`, then a key in base64. Default: required for `standard`
	Secret string `yaml:"secret" is:"template"`
	// The variable that holds the secret instead.
	SecretEnv string `yaml:"secret_env" is:"variable"`
	// More headers for each request.
	Headers Interpolated `yaml:"headers" is:"template"`
	// Any of `speech`, `held`, `failed` and `exhausted`. Default: all
	Events filter `yaml:"events"`
	// The profiles whose sessions it hears of; `default` stands for sessions that name none. Default: all
	Agents filter `yaml:"agents"`
	// How long one attempt may take. Default: `15s`
	Timeout time.Duration `yaml:"timeout"`
	// How long a delivery is tried. Default: `72h`
	GiveUp time.Duration `yaml:"give_up"`
}

// Variables names, in order, the variables that the entry reads.
func (w Webhook) Variables() []string {
	return variables(w.Headers, Interpolated{"url": w.URL, "secret": w.Secret})
}

// Expand fills in the variables. If one is unset the webhook is unready, and its deliveries wait for
// a worker that has it.
func (w Webhook) Expand() delivery.Webhook {
	webhook := w.with(expand(w.URL), expand(w.Secret), w.Headers.Expand())
	if unset := Unset(w.Variables()); len(unset) > 0 {
		webhook.Unready = fmt.Sprintf("the worker lacks %s: set that, and start the worker again", strings.Join(unset, " and "))
	}
	return webhook
}

func (w Webhook) with(url, secret string, headers map[string]string) delivery.Webhook {
	return delivery.Webhook{URL: url, Format: w.Format, Secret: secret, Headers: headers, Events: w.Events, Agents: w.Agents, Timeout: w.Timeout, GiveUp: w.GiveUp}
}

func (w Webhook) complete(name string, at *place) (Webhook, error) {
	switch {
	case name == "":
		return w, at.errorf("a webhook needs a name: give it one")
	case w.SecretEnv != "" && w.Secret != "":
		return w, at.errorf("secret and secret_env both give its secret: keep one of them")
	case w.SecretEnv != "":
		w.Secret = "${" + w.SecretEnv + "}"
	}
	w.Format = cmp.Or(w.Format, delivery.FormatStandard)
	for i, event := range w.Events {
		w.Events[i] = strings.ToLower(event)
	}

	// Only the worker need have the variables, so good values stand in for them here.
	sample := w.with(w.URL, w.Secret, w.Headers)
	if reference.MatchString(w.URL) {
		sample.URL = "https://example.com"
	}
	if reference.MatchString(w.Secret) {
		sample.Secret = "whsec_c2FtcGxl"
	}
	if err := sample.Validate(); err != nil {
		return w, at.errorf("%w", err)
	}
	return w, nil
}

// Interpolated is values in which ${NAME} stands for a variable of the worker's environment.
type Interpolated map[string]string

var reference = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// Expand fills in the variables. One that is unset is empty.
func (values Interpolated) Expand() map[string]string {
	expanded := make(map[string]string, len(values))
	for key, value := range values {
		expanded[key] = expand(value)
	}
	return expanded
}

func expand(text string) string { return reference.ReplaceAllStringFunc(text, os.ExpandEnv) }

// variables names, in order, the variables that the values read.
func variables(all ...Interpolated) (names []string) {
	for _, values := range all {
		for _, value := range values {
			for _, match := range reference.FindAllStringSubmatch(value, -1) {
				names = append(names, match[1])
			}
		}
	}
	return sortedSet(names)
}

// Unset returns those of the variables that are unset or empty.
func Unset(variables []string) []string {
	return slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return os.Getenv(name) != "" })
}
