package kernel

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
)

// The limits of a [Sandbox] that sets none.
const (
	DefaultMaxMemory    = 8 << 30
	DefaultMaxFileSize  = 8 << 30
	DefaultMaxDisk      = 32 << 30
	DefaultMaxProcesses = 256
)

// Sandbox says how cells are confined. With the zero value a cell reads the system and its Python,
// writes its own folders, and has no network. docs/reference/security.md says what that protects.
type Sandbox struct {
	// Off runs cells with all the rights of the worker's user. No other field counts then.
	Off bool

	// Network defaults to [NetworkNone].
	Network Network

	// AllowRead and AllowWrite are more files and folders for cells. Each must exist.
	AllowRead, AllowWrite []string

	// Hide are paths that no cell may read, even under an allowed one: the store and the config
	// file, say. The data folder and the system's secrets are always hidden.
	Hide []string

	// MaxMemory caps the memory of all of a kernel's processes together, in bytes. Past it the biggest child is killed,
	// and a process that asks for so much by itself is refused. The default is 8 GiB.
	MaxMemory int64

	// MaxFileSize caps each file that a cell writes, in bytes. The default is 8 GiB.
	MaxFileSize int64

	// MaxDisk caps all the files of one session, in bytes. The default is 32 GiB. On a disk with little
	// room a session gets less, so that the store and the other sessions can go on.
	MaxDisk int64

	// MaxProcesses caps the processes that one kernel's cells have at once. Beyond it they are all
	// killed. The default is 256.
	MaxProcesses int

	// maxABI makes a test's system seem older.
	maxABI landlockABI
	// noLoopback makes it seem to have no network namespaces.
	noLoopback bool
}

func (s Sandbox) withDefaults() Sandbox {
	if network, err := ParseNetwork(string(s.Network)); err == nil { // Sandbox.supported reports the error.
		s.Network = network
	}
	s.MaxMemory = cmp.Or(s.MaxMemory, DefaultMaxMemory)
	s.MaxFileSize = cmp.Or(s.MaxFileSize, DefaultMaxFileSize)
	s.MaxDisk = cmp.Or(s.MaxDisk, DefaultMaxDisk)
	s.MaxProcesses = cmp.Or(s.MaxProcesses, DefaultMaxProcesses)
	return s
}

// A SandboxError says that cells cannot be confined as asked. Its text ends with what to do.
type SandboxError struct {
	Message string
	// Unavailable means that this system has no sandbox at all, whatever the settings.
	Unavailable bool
}

func (e *SandboxError) Error() string { return e.Message }

func refusef(format string, args ...any) error {
	return &SandboxError{Message: fmt.Sprintf(format, args...)}
}

// A SandboxReport says how cells are confined on this system.
type SandboxReport struct {
	// LandlockABI is the version of Landlock in use, or 0 with the sandbox off.
	LandlockABI int
	// Enforced has a line for each guard.
	Enforced []string
	// Warnings has a line for each setting that opens much.
	Warnings []string
}

// Confined reports whether this workbench's kernels run in the sandbox.
func (w *Workbench) Confined() bool { return !w.config.Sandbox.Off }

// CheckSandbox says what is enforced on this system. If no kernel could start with these settings,
// it returns a [*SandboxError]. It writes nothing.
func (w *Workbench) CheckSandbox() (SandboxReport, error) {
	if !w.Confined() {
		return SandboxReport{Warnings: []string{"the sandbox is off: cells can read, write and reach all that you can"}}, nil
	}
	s := w.config.Sandbox.withDefaults()
	abi, err := s.supported()
	if err != nil {
		return SandboxReport{}, err
	}
	p := new(python)
	if len(s.AllowWrite) > 0 { // Only then can Python's paths be refused. Check reports a missing Python.
		found, _ := w.findPython(context.Background())
		p = cmp.Or(found, p)
	}
	if _, err := s.grants(w.layout, p); err != nil {
		return SandboxReport{}, err
	}
	return s.report(abi), nil
}

// supported returns the version of Landlock to use, if the system can enforce s.
func (s Sandbox) supported() (landlockABI, error) {
	abi, err := systemABI()
	if err != nil {
		return 0, &SandboxError{
			Message:     fmt.Sprintf("cells cannot be confined here: %v. To run them with all your rights, give --sandbox off", err),
			Unavailable: true,
		}
	}
	abi = min(abi, cmp.Or(s.maxABI, abi))
	if _, err := s.Network.policy(); err != nil {
		return 0, err
	}
	if min(s.MaxMemory, s.MaxFileSize, s.MaxDisk, int64(s.MaxProcesses)) < 0 {
		return 0, refusef("a limit of the sandbox is negative: give one above zero")
	}
	return abi, nil
}

func (s Sandbox) report(abi landlockABI) SandboxReport {
	signals := "seccomp"
	if abi >= abiScopes {
		signals = "Landlock"
	}
	r := SandboxReport{LandlockABI: int(abi), Enforced: []string{
		"reads: " + strings.Join(append([]string{"the system", "Python"}, s.AllowRead...), ", "),
		"writes: " + strings.Join(append([]string{"its workspace", "HOME", "TMPDIR"}, s.AllowWrite...), ", "),
		"network: " + s.Network.Describe() + "; no other program's Unix socket",
		"signals: only to its own processes, by " + signals,
		fmt.Sprintf("memory: %d MiB for all of a session's processes, by polling", s.MaxMemory>>20),
		fmt.Sprintf("limits: %d MiB a file, %d MiB of disk, %d processes", s.MaxFileSize>>20, s.MaxDisk>>20, s.MaxProcesses),
	}}
	if s.Network == NetworkAll {
		r.Warnings = append(r.Warnings, "with --network all, cells reach this host's own ports, Temporal's among them")
	}
	if os.Geteuid() == 0 {
		r.Enforced = append(r.Enforced, "root: no capabilities")
	}
	return r
}
