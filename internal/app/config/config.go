// Package config decides each setting's value: a flag beats its DORMOUSE_ variable, which beats the
// config file, which beats the default. It acts on none of them.
package config

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/seal"
)

// Settings are what all commands share. docs/reference/settings.md describes each one.
type Settings struct {
	Config   string // the config file that was read, or ""
	DataDir  string
	Address  string // an outside Temporal, or "" for the embedded one
	Model    string
	JSON     bool
	IdleExit time.Duration
	Encoding textfile.Encoding // of the user's text that is not UTF-8

	Temporal Temporal
	// PayloadKeys encrypt what goes into histories. By default there are none.
	PayloadKeys    seal.Keys
	profile        string
	payloadKeyFile string

	Port      int
	UIPort    int
	Namespace string
	TaskQueue string
	Store     backend.Location
	// AllowUsers may connect to the ports that have no login, as the data folder's owner and root may.
	AllowUsers loopback.Users

	Python      string
	MaxKernels  int
	Drain       time.Duration
	Retention   time.Duration // 0 keeps everything
	minFree     size
	confinement confinement

	// LocalModels are the models on this machine that workflow input may name.
	LocalModels map[string]local.Model
	LocalPython string // "" to have the packages installed in the data folder
	LocalIdle   time.Duration

	// Providers are the model providers that the config file names.
	Providers map[string]Provider
	// Engine overrides the embedded Temporal's dynamic config, by key.
	Engine map[string]any

	// Agents are the profiles that a session may run under.
	Agents map[string]Agent
	// Models holds what is known of each model, by provider/name.
	Models   map[string]llm.Facts
	HTTP     map[string]Service
	Webhooks map[string]Webhook

	// MCP are the servers whose tools a task or a profile may pick.
	MCP     map[string]MCPServer
	Prompts Prompts
	// ResultModules are the Python modules that a worker may import result classes from.
	ResultModules []string
	// ResultsDir gets a file for each run of a chain, if it is set.
	ResultsDir string
	Scheduler  api.SchedulerInput

	// Secrets are more files that no cell may read.
	Secrets []string

	// demo leaves the profiles and webhooks out, which would hold or post the tour's speech.
	demo bool

	all     *pflag.FlagSet
	sources map[string]string
}

// A Group is a set of settings that the help and the reference page show together. Its value is its heading.
type Group string

// The groups, in the order in which they are shown.
const (
	GroupGeneral    Group = "General"
	GroupEncoding   Group = "Encoding"
	GroupModel      Group = "Model"
	GroupConnection Group = "Connection"
	GroupEngine     Group = "Engine"
	GroupWorker     Group = "Worker"
	GroupSandbox    Group = "Sandbox"
)

const groupAnnotation = "dormouse-group"

// GroupOf returns a setting's group, or "" for a flag that is no setting.
func GroupOf(flag *pflag.Flag) Group {
	return Group(strings.Join(flag.Annotations[groupAnnotation], ""))
}

// Bind declares the settings as flags. A line here gives a setting its flag, its variable, its key in the
// config file and its row on the reference page, and hands it on to a background engine.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.all = new(pflag.FlagSet)
	f := s.all
	group := func(g Group) { // It takes in all that have been declared since the last one.
		f.VisitAll(func(flag *pflag.Flag) {
			if GroupOf(flag) == "" {
				flag.Annotations = map[string][]string{groupAnnotation: {string(g)}}
			}
		})
	}

	f.Var(path(&s.Config, ""), "config", "YAML config file (default "+DefaultFile()+", if it exists)")
	f.Var(path(&s.DataDir, filepath.Join(xdg.DataHome, "dormouse")), "data-dir", "folder for the engine, the store and workspaces")
	f.BoolVar(&s.JSON, "json", false, "print the result as one JSON document")
	f.BoolVar(&s.demo, "for-demo", false, "leave out the profiles and webhooks")
	f.Lookup("for-demo").Hidden = true
	group(GroupGeneral)

	f.Var(encoding(&s.Encoding), "encoding", "the encoding of files and standard input that are not UTF-8, such as windows-1252")
	group(GroupEncoding)

	f.Var(model(&s.Model), "model", "the model, such as openai/gpt-6.2-sol or ollama/qwen3")
	group(GroupModel)

	f.Var(store(&s.Store), "store", "a SQLite file or a mongodb:// URL (default store.db in the data folder)")
	f.Var(address(&s.Address), "address", "an outside Temporal; nothing is embedded then")
	f.StringVar(&s.profile, "profile", "", "a profile of the Temporal CLI, for an outside Temporal's address and credentials")
	f.Var(name(&s.Namespace, "default"), "namespace", "Temporal namespace")
	f.Var(name(&s.TaskQueue, api.DefaultTaskQueue), "task-queue", "Temporal task queue")
	f.Var(path(&s.payloadKeyFile, ""), "payload-key-file", "a file of keys that encrypt payloads in history (or set "+payloadKeyVariable+")")
	group(GroupConnection)

	f.Var(port(&s.Port, 7233), "port", "the embedded Temporal's port, on loopback")
	f.Var(port(&s.UIPort, 8233), "ui-port", "the Web UI's port, on loopback")
	f.Var(users{&s.AllowUsers}, "allow-users",
		"who may connect to the engine and the metrics, besides the data folder's owner and root: names or ids with commas, or all")
	f.Var(duration(&s.IdleExit, time.Minute), "idle-exit", "how long a background engine stays with nothing to do")
	group(GroupEngine)

	f.Var(program(&s.Python, "python3"), "python", "the interpreter for cells, such as a virtual environment's")
	f.Var(count(&s.MaxKernels, 64), "max-kernels", "live Python kernels, beyond which the least recently used hibernates")
	f.Var(newValue(&s.minFree, kernel.DefaultMinFreeMemory, "size", parseSize), "min-free-memory", "memory that must be left for another kernel to start")
	f.Var(duration(&s.Drain, 5*time.Second), "drain", "how long a worker that is stopping lets steps finish")
	f.Var(duration(&s.Retention, 0), "retention", "prune what ended longer ago than this, such as 30d; without it, everything is kept")
	f.Var(program(&s.LocalPython, ""), "local-python", "an interpreter that has the packages for local models (default: one that dormouse sets up)")
	f.Var(duration(&s.LocalIdle, local.DefaultIdleTimeout), "local-idle", "how long a local model stays loaded with nothing to do")
	group(GroupWorker)

	s.confinement.bind(f)
	group(GroupSandbox)

	flags.AddFlagSet(f)
}

// Load completes a command's parsed flags. Each flag that was not given, the command's own too,
// takes its variable's value and then counts as changed. The config file fills the settings left.
func (s *Settings) Load(flags *pflag.FlagSet) error {
	if err := s.LoadVariables(flags); err != nil {
		return err
	}
	if err := s.loadFile(); err != nil {
		return err
	}
	if err := errors.Join(s.loadTemporal(), s.loadPayloadKeys()); err != nil {
		return err
	}
	if s.demo {
		s.Agents, s.Webhooks = nil, nil
	}
	if err := s.anchorModel(); err != nil {
		return err
	}
	if s.Store == "" {
		s.Store = backend.Location(filepath.Join(s.DataDir, "store.db"))
	}
	for _, name := range []string{"port", "ui-port", "idle-exit"} {
		if s.Address != "" && s.GivenAsFlag(name) {
			return fmt.Errorf("--%s is for the embedded engine, and %s names an outside one: drop one of them", name, s.Source("address"))
		}
	}
	return s.checkSandbox()
}

// LoadVariables is the part of [Settings.Load] that reads no config file, for the command that writes one.
func (s *Settings) LoadVariables(flags *pflag.FlagSet) error {
	s.sources = map[string]string{}
	for _, flag := range list(flags) {
		if err := s.loadVariable(flag); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) loadVariable(flag *pflag.Flag) error {
	if flag.Changed {
		s.sources[flag.Name] = "--" + flag.Name
		return nil
	}
	variable := "DORMOUSE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
	text := os.Getenv(variable)
	if text == "" || flag.Hidden || flag.Name == "help" || flag.Name == "version" {
		return nil
	}
	texts := []string{text}
	if _, ok := flag.Value.(*paths); ok {
		texts = filepath.SplitList(text)
	}
	for _, text := range texts {
		if err := s.set(flag, text, variable); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) set(flag *pflag.Flag, text, source string) error {
	if err := flag.Value.Set(text); err != nil {
		return fmt.Errorf("%s: %w", source, Explain(flag, text, err))
	}
	flag.Changed = true
	s.sources[flag.Name] = source
	return nil
}

// MinFreeMemory is the bytes that a worker leaves free.
func (s *Settings) MinFreeMemory() int64 { return int64(s.minFree) }

// Source says where a setting was given, as the user would look for it: "--port", "DORMOUSE_PORT"
// or "port in FILE". It is "" for a default.
func (s *Settings) Source(name string) string { return s.sources[name] }

// Given reports whether a setting has more than its default behind it.
func (s *Settings) Given(name string) bool { return s.sources[name] != "" }

// GivenAsFlag reports whether a setting was on this command's own line. A variable or the config
// file may be meant for other commands.
func (s *Settings) GivenAsFlag(name string) bool { return s.sources[name] == "--"+name }

// EngineValues returns, by name, the settings that a running engine has fixed.
func (s *Settings) EngineValues() map[string]string {
	return s.values(func(flag *pflag.Flag) bool {
		return slices.Contains([]string{"port", "ui-port", "allow-users", "namespace", "task-queue", "store"}, flag.Name)
	})
}

// WorkerValues returns, by name, the settings that belong to the worker.
func (s *Settings) WorkerValues() map[string]string {
	worker := s.values(func(flag *pflag.Flag) bool { return GroupOf(flag) == GroupWorker || GroupOf(flag) == GroupSandbox })
	// "python3" means something else in a shell with a virtual environment active.
	if found, err := exec.LookPath(s.Python); err == nil {
		worker["python"] = found
	}
	return worker
}

// Env returns the variables that go with [Settings.Args]. They hold what may be secret, since every
// user can read a command line.
func (s *Settings) Env() []string {
	if s.Given("store") && !s.storeIsArg() {
		return []string{"DORMOUSE_STORE=" + string(s.Store)}
	}
	return nil
}

// storeIsArg keeps a file that was typed on the command line there, which alone may name a store that has moved.
func (s *Settings) storeIsArg() bool { return s.GivenAsFlag("store") && !s.Store.Remote() }

// Args returns flags that give another dormouse process these settings, but for the output format.
func (s *Settings) Args() []string {
	args := []string{"--json=false"}
	for _, flag := range list(s.all) {
		if flag.Name == "json" || flag.Name == "store" && !s.storeIsArg() || !s.Given(flag.Name) {
			continue
		}
		texts := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(pflag.SliceValue); ok {
			texts = repeated.GetSlice()
		}
		for _, text := range texts {
			args = append(args, "--"+flag.Name+"="+text)
		}
	}
	return args
}

func (s *Settings) values(wanted func(*pflag.Flag) bool) map[string]string {
	byName := map[string]string{}
	for _, flag := range list(s.all) {
		if wanted(flag) {
			byName[flag.Name] = flag.Value.String()
		}
	}
	return byName
}

func list(flags *pflag.FlagSet) (all []*pflag.Flag) {
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag) })
	return all
}
