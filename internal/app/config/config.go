// Package config decides each setting's value: a flag beats its DORMOUSE_ variable, which beats the
// config file, which beats the default. It acts on none of them.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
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

// Settings are what all commands share. [Settings.Bind] describes those that have a flag, and [file] the rest.
type Settings struct {
	Config   string // the config file that was read, or ""
	DataDir  string
	JSON     bool
	Encoding textfile.Encoding
	Model    string

	Store       backend.Location
	Address     string // an outside Temporal, or "" for the embedded one
	Namespace   string
	TaskQueue   string
	Temporal    Temporal
	PayloadKeys seal.Keys

	Port        int
	UIPort      int
	ConsolePort int // 0 if none was asked for
	AllowUsers  loopback.Users
	IdleExit    time.Duration

	Python        string
	MaxKernels    int
	MaxJobTime    time.Duration
	MinFreeMemory int64
	Drain         time.Duration
	Retention     time.Duration // 0 keeps everything
	// TranscriptRetention is [Settings.Retention] for the old events of sessions that stay.
	TranscriptRetention time.Duration
	LocalPython         string // "" to have the packages installed in the data folder
	LocalIdle           time.Duration

	Sections
	Models      map[string]llm.Facts // by provider/name
	LocalModels map[string]local.Model
	Agents      map[string]Agent
	Scheduler   api.SchedulerInput

	// Secrets are more files that no cell may read.
	Secrets []string
	// Restart names the keys that [Settings.Reread] has found changed, and that a running process cannot take.
	Restart []string

	profile        string
	payloadKeyFile string
	sandboxMode    string
	sandbox        kernel.Sandbox // without Off and Hide
	demo           bool           // leaves out the profiles and webhooks, which would hold or post the tour's speech

	all     *pflag.FlagSet
	sources map[string]string // by flag name, as [Settings.Source] gives them

	beforeFile *Settings         // as the flags and the variables alone had them
	loaded     map[string]string // each flag's value when the process started
	text       []byte            // of the config file
	stamps     Stamps
}

// A Group is a set of settings that the help and the reference page show together.
type Group string

// The default ports of an engine.
const (
	DefaultPort        = 7233
	DefaultConsolePort = 9233
)

// The groups.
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
	group := func(g Group, declare func(*pflag.FlagSet)) {
		members := new(pflag.FlagSet)
		declare(members)
		members.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{groupAnnotation: {string(g)}} })
		s.all.AddFlagSet(members)
	}
	group(GroupGeneral, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Config, "", "path"), "config", "YAML config file (default "+DefaultFile()+", if it exists)")
		f.Var(flagOf(&s.DataDir, filepath.Join(xdg.DataHome, "dormouse"), "path"), "data-dir", "folder for the engine, the store and workspaces")
		f.BoolVar(&s.JSON, "json", false, "print the result as one JSON document")
		f.BoolVar(&s.demo, "for-demo", false, "leave out the profiles and webhooks")
		f.Lookup("for-demo").Hidden = true
	})
	group(GroupEncoding, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Encoding, textfile.UTF8, "encoding"), "encoding", "the encoding of files and standard input that are not UTF-8, such as windows-1252")
	})
	group(GroupModel, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Model, "", "provider/name"), "model", "the model, such as openai/gpt-6.2-sol or ollama/qwen3")
	})
	group(GroupConnection, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Store, "", "store"), "store", "a SQLite file, or a mongodb:// or mongodb+srv:// URL (default store.db in the data folder)")
		f.Var(flagOf(&s.Address, "", "host:port"), "address", "an outside Temporal; nothing is embedded then")
		f.StringVar(&s.profile, "profile", "", "a profile of the Temporal CLI, for an outside Temporal's address and credentials")
		f.Var(flagOf(&s.Namespace, "default", "name"), "namespace", "Temporal namespace; the embedded engine creates it")
		f.Var(flagOf(&s.TaskQueue, api.DefaultTaskQueue, "name"), "task-queue", "Temporal task queue")
		f.Var(flagOf(&s.payloadKeyFile, "", "path"), "payload-key-file", "a file of keys that encrypt payloads in history (or set "+payloadKeyVariable+")")
	})
	group(GroupEngine, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Port, DefaultPort, "port"), "port", "the embedded Temporal's port, on loopback")
		f.Var(flagOf(&s.UIPort, 8233, "port"), "ui-port", "the Web UI's port, on loopback")
		f.Var(flagOf(&s.ConsolePort, 0, "port"), "console-port", "the console's port, on loopback (default 9233 beside the default --port, or else a free one; a worker has none)")
		f.Var(users{&s.AllowUsers}, "allow-users", "who may connect to the engine, the console and the metrics, besides the data folder's owner and root: names or ids with commas, or all")
		f.Var(flagOf(&s.IdleExit, time.Minute, "duration"), "idle-exit", "how long a background engine stays with nothing to do")
	})
	group(GroupWorker, func(f *pflag.FlagSet) {
		f.Var(flagOf(&s.Python, "python3", "program"), "python", "the interpreter for cells, such as a virtual environment's")
		f.Var(flagOf(&s.MaxKernels, 64, "count"), "max-kernels", "live Python kernels, beyond which the least recently used hibernates")
		f.Var(flagOf(&s.MaxJobTime, kernel.DefaultMaxJobTime, "duration"), "max-job-time", "how long a process may outlive its cell, and keep its kernel, before it is killed")
		f.Var(flagOf((*size)(&s.MinFreeMemory), kernel.DefaultMinFreeMemory, "size"), "min-free-memory", "memory that must be left for another kernel to start; Linux only")
		f.Var(flagOf(&s.Drain, 5*time.Second, "duration"), "drain", "how long a worker that is stopping lets steps finish")
		f.Var(flagOf(&s.Retention, 0, "duration"), "retention", "prune what ended longer ago than this, such as 30d; without it, everything is kept")
		f.Var(flagOf(&s.TranscriptRetention, 0, "duration"), "transcript-retention", "prune the events of living sessions that are older than this and summarised; without it, all are kept")
		f.Var(flagOf(&s.LocalPython, "", "program"), "local-python", "an interpreter that has the packages for local models (default one that dormouse sets up)")
		f.Var(flagOf(&s.LocalIdle, local.DefaultIdleTimeout, "duration"), "local-idle", "how long a local model stays loaded with nothing to do")
	})
	group(GroupSandbox, func(f *pflag.FlagSet) {
		f.Var(Choice(&s.sandboxMode, "on", "off"), "sandbox", "whether cells are confined; off runs them with all your rights")
		f.Var(networkFlagOf(&s.sandbox.Network), "network",
			"what cells may connect to: none, a list of hosts, web (ports 80 and 443 of public addresses) or all (this host's own ports too)")
		f.Var((*paths)(&s.sandbox.AllowRead), "allow-read", "a file or folder that cells may also read; repeatable")
		f.Var((*paths)(&s.sandbox.AllowWrite), "allow-write", "a file or folder that cells may also write; repeatable")
		f.Var(flagOf((*size)(&s.sandbox.MaxMemory), kernel.DefaultMaxMemory, "size"), "max-memory", "memory for all of a session's processes together")
		f.Var(flagOf((*size)(&s.sandbox.MaxFileSize), kernel.DefaultMaxFileSize, "size"), "max-file-size", "the largest file that a cell may write")
		f.Var(flagOf((*size)(&s.sandbox.MaxDisk), kernel.DefaultMaxDisk, "size"), "max-disk", "disk for all the files of a session; less on a disk with little room")
		f.Var(flagOf(&s.sandbox.MaxProcesses, kernel.DefaultMaxProcesses, "count"), "max-processes", "processes that a session's cells may have at once")
	})
	flags.AddFlagSet(s.all)
}

// Load completes a command's parsed flags. Each flag that was not given, the command's own too,
// takes its variable's value and then counts as changed. The config file fills the settings left.
func (s *Settings) Load(flags *pflag.FlagSet) error {
	if err := s.LoadVariables(flags); err != nil {
		return err
	}
	s.beforeFile = s.clone()
	return s.complete()
}

// complete adds the config file to the flags and the variables.
func (s *Settings) complete() error {
	if err := s.loadFile(); err != nil {
		return err
	}
	return s.derive()
}

// derive fills in what follows from the settings that were given, and checks them against each other.
func (s *Settings) derive() error {
	if err := errors.Join(s.loadTemporal(), s.loadPayloadKeys()); err != nil {
		return err
	}
	if s.demo {
		s.Agents = nil
		s.Webhooks = nil
	}
	if err := s.anchorModel(); err != nil {
		return err
	}
	s.Store = cmp.Or(s.Store, backend.Location(filepath.Join(s.DataDir, "store.db")))
	for _, name := range []string{"port", "ui-port", "idle-exit"} {
		if s.Address != "" && s.GivenAsFlag(name) {
			return fmt.Errorf("--%s is for the embedded engine, and %s names an outside one: drop one of them", name, s.Source("address"))
		}
	}
	s.loaded = s.values()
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
	values := []string{text}
	if _, ok := flag.Value.(*paths); ok {
		values = filepath.SplitList(text)
	}
	for _, text := range values {
		if err := s.set(flag, text, "", variable); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// set gives a flag a value whose relative paths start in dir, and notes where that came from.
func (s *Settings) set(flag *pflag.Flag, text, dir, source string) error {
	set := flag.Value.Set
	if value, ok := flag.Value.(anchored); ok {
		set = func(text string) error { return value.setFrom(dir, text) }
	}
	if err := set(text); err != nil {
		return Explain(flag, text, err)
	}
	flag.Changed = true
	s.sources[flag.Name] = source
	return nil
}

// checkSandbox refuses a flag that asks for a limit which nothing would enforce. A variable or the
// config file may be meant for runs with the sandbox on, and counts as not given.
func (s *Settings) checkSandbox() error {
	for _, flag := range list(s.all) {
		if s.sandboxMode == "on" || GroupOf(flag) != GroupSandbox || flag.Name == "sandbox" {
			continue
		}
		limits := strings.HasPrefix(flag.Name, "max-") || flag.Name == "network" && s.sandbox.Network != "all"
		if limits && s.GivenAsFlag(flag.Name) {
			return fmt.Errorf("--%s needs the sandbox, and %s turns it off: drop one of them", flag.Name, s.Source("sandbox"))
		}
		delete(s.sources, flag.Name)
	}
	return nil
}

// Sandbox returns how cells are confined. It hides the store and the config file from them.
func (s *Settings) Sandbox() kernel.Sandbox {
	sandbox := s.sandbox
	sandbox.Off = s.sandboxMode == "off"
	sandbox.Hide = append([]string{DefaultFile()}, s.Store.Files()...)
	if s.File() != DefaultFile() { // The list must not change when that one is made, or every kernel would start again.
		sandbox.Hide = append(sandbox.Hide, s.Config)
	}
	sandbox.Hide = append(sandbox.Hide, s.Secrets...)
	return sandbox
}

// Source says where a setting was given, as the user would look for it: "--port", "DORMOUSE_PORT"
// or "port in FILE". It is "" for a default.
func (s *Settings) Source(name string) string { return s.sources[name] }

// Given reports whether a flag, a variable or the config file has given a setting.
func (s *Settings) Given(name string) bool { return s.sources[name] != "" }

// GivenAsFlag reports whether a setting was on this command's own line. A variable or the config
// file may be meant for other commands.
func (s *Settings) GivenAsFlag(name string) bool { return s.sources[name] == "--"+name }

// Without returns settings in which one counts as not given, and so is neither checked against a
// worker's nor handed on to an engine.
func (s *Settings) Without(name string) *Settings {
	rest := *s
	rest.sources = maps.Clone(s.sources)
	delete(rest.sources, name)
	return &rest
}

// EngineValues returns, by name, the settings that a running engine has fixed.
func (s *Settings) EngineValues() map[string]string {
	values := map[string]string{}
	for _, name := range []string{"port", "ui-port", "allow-users", "namespace", "task-queue", "store"} {
		values[name] = s.all.Lookup(name).Value.String()
	}
	return values
}

// WorkerValues returns, by name, the settings that belong to the worker.
func (s *Settings) WorkerValues() map[string]string {
	values := map[string]string{}
	for _, flag := range list(s.all) {
		if group := GroupOf(flag); group == GroupWorker || group == GroupSandbox {
			values[flag.Name] = flag.Value.String()
		}
	}
	// "python3" means something else in a shell with a virtual environment active.
	if found, err := exec.LookPath(s.Python); err == nil {
		values["python"] = found
	}
	return values
}

// Args returns flags that give another dormouse process these settings, but for the output format. They leave out what
// the config file gives, which that process must read for itself to follow an edit.
func (s *Settings) Args() []string {
	args := []string{"--json=false"}
	for _, flag := range list(s.all) {
		if flag.Name == "json" || flag.Name == "store" && !s.storeIsArg() || !s.handsOn(flag) {
			continue
		}
		values := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(repeatable); ok {
			values = repeated.GetSlice()
		}
		for _, text := range values {
			args = append(args, "--"+flag.Name+"="+text)
		}
	}
	return args
}

// handsOn reports whether a setting was given, and is not just as the config file has it.
func (s *Settings) handsOn(flag *pflag.Flag) bool {
	return s.Given(flag.Name) && (!s.InFile(flag.Name) || flag.Value.String() != s.loaded[flag.Name])
}

// Env returns the variables that go with [Settings.Args]. They hold what may be secret, since every
// user can read a command line.
func (s *Settings) Env() []string {
	if s.Given("store") && !s.storeIsArg() {
		return []string{"DORMOUSE_STORE=" + string(s.Store)}
	}
	return nil
}

// storeIsArg reports whether the store is a file that the command line names. It is then handed on as a
// flag too, since only a flag may name a store that has moved.
func (s *Settings) storeIsArg() bool { return s.GivenAsFlag("store") && !s.Store.Remote() }

func list(flags *pflag.FlagSet) (all []*pflag.Flag) {
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag) })
	return all
}
