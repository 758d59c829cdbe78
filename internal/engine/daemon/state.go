package daemon

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"
)

// Phase is how far an engine is in its life.
type Phase string

// The phases, in order.
const (
	Starting Phase = "starting"
	Ready    Phase = "ready"
	Stopping Phase = "stopping"
)

// StateFile returns the path of the file that holds the engine's [State].
func (f Folder) StateFile() string { return f.path(stateFile) }

// State is what an engine tells commands about itself.
type State struct {
	PID        int    `json:"pid"`
	Phase      Phase  `json:"phase"`
	Background bool   `json:"background"`
	Version    string `json:"version"`
	Address    string `json:"address"`
	UIURL      string `json:"ui_url"`
	ConsoleURL string `json:"console_url"`
	Model      string `json:"model"`
	// Settings are those that a command cannot change, by flag name: namespace, task-queue, store,
	// python and the like.
	Settings map[string]string `json:"settings"`
	// Secrets are the fingerprints of its variables and config file, which may hold keys.
	Secrets Fingerprints `json:"secrets"`
	Config  ConfigState  `json:"config"`
}

// ConfigState says what an engine has made of its config file.
type ConfigState struct {
	// File is the one that it watches, which need not exist.
	File string `json:"file"`
	// Stamps has, by path, how that file and those that it names stood when the engine last read them.
	Stamps map[string]string `json:"stamps"`
	// Error says why the engine has not taken what it read then.
	Error string `json:"error,omitempty"`
	// Restart names the keys that have changed, and that only a new engine can take.
	Restart []string `json:"restart,omitempty"`
}

// Fingerprints tell whether named values have changed, without holding them.
type Fingerprints struct {
	Salt   string            `json:"salt"`
	Hashes map[string]string `json:"hashes"`
}

// Fingerprint hashes values under a fresh salt.
func Fingerprint(values map[string]string) Fingerprints {
	f := Fingerprints{Salt: rand.Text(), Hashes: map[string]string{}}
	for name, value := range values {
		f.Hashes[name] = f.hash(value)
	}
	return f
}

// Differing returns the names, sorted, of the values that are new or are not as they were.
func (f Fingerprints) Differing(values map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool {
		return f.Hashes[name] == f.hash(values[name])
	})
}

func (f Fingerprints) hash(value string) string {
	mac := hmac.New(sha256.New, []byte(f.Salt))
	mac.Write([]byte(value))
	return hex.EncodeToString(mac.Sum(nil))
}

// writeState replaces the state file and returns it, locked. The lock comes before the name, so
// that no reader can take a live engine's state for a dead one's.
func (f Folder) writeState(state State) (*os.File, error) {
	file, err := os.OpenFile(f.path(stateFile+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(file).Encode(state), syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	if err == nil {
		err = os.Rename(file.Name(), f.StateFile())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// openState returns a live engine's state, and its file for asking [isLocked] again later.
func (f Folder) openState() (State, *os.File, error) {
	var state State
	file, err := os.Open(f.StateFile())
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil, ErrNoEngine
	} else if err != nil {
		return state, nil, err
	}
	if !isLocked(file) {
		file.Close()
		return state, nil, ErrNoEngine
	}
	if err := json.NewDecoder(file).Decode(&state); err != nil {
		file.Close()
		return state, nil, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	return state, file, nil
}

func (f Folder) readState() (State, error) {
	state, file, err := f.openState()
	if err != nil {
		return state, err
	}
	return state, file.Close()
}

// isLocked reports whether the engine that wrote a state file still has the folder.
func isLocked(file *os.File) bool {
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
