package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

// value is a flag's value that checks what it is given.
type value[T any] struct {
	target *T
	kind   string // shown in the help
	parse  func(string) (T, error)
}

func newValue[T any](target *T, initial T, kind string, parse func(string) (T, error)) value[T] {
	*target = initial
	return value[T]{target, kind, parse}
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return fmt.Sprint(*v.target) }

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(text)
	if err == nil {
		*v.target = parsed
	}
	return err
}

// Explain rewords a flag's refusal of text so that it ends with the mend. The flag library's own
// types answer with the name of the Go function that failed.
func Explain(flag *pflag.Flag, text string, err error) error {
	switch flag.Value.Type() {
	case "bool":
		return fmt.Errorf("%q is not a switch's value: use true or false", text)
	case "int":
		return fmt.Errorf("%q is not a whole number: use digits, such as 25", text)
	default:
		return err
	}
}

func port(target *int, initial int) pflag.Value { return newValue(target, initial, "port", parsePort) }

func parsePort(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q is not a port: use a number from 1 to 65535", text)
	}
	return int(n), nil
}

func address(target *string) pflag.Value {
	return newValue(target, "", "host:port", func(text string) (string, error) {
		if text == "" { // The embedded engine, whatever the config file says.
			return "", nil
		}
		_, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = parsePort(port)
		}
		if err != nil {
			return "", fmt.Errorf("%q is not an address: use HOST:PORT, such as localhost:7233", text)
		}
		return text, nil
	})
}

func name(target *string, initial string) pflag.Value {
	return newValue(target, initial, "name", func(text string) (string, error) {
		if text == "" || text != strings.TrimSpace(text) {
			return "", fmt.Errorf("%q is not a name: give one with no space around it, such as %s", text, initial)
		}
		return text, nil
	})
}

func model(target *string) pflag.Value {
	return newValue(target, "", "provider/name", func(text string) (string, error) {
		if provider, name, _ := strings.Cut(text, "/"); text != "" && (provider == "" || name == "") {
			return "", fmt.Errorf("%q is not a model: use PROVIDER/NAME, such as ollama/qwen3", text)
		}
		return text, nil
	})
}

func encoding(target *textfile.Encoding) pflag.Value {
	return newValue(target, textfile.UTF8, "name", textfile.ParseEncoding)
}

func duration(target *time.Duration, initial time.Duration) pflag.Value {
	return newValue(target, initial, "duration", parseDuration)
}

func parseDuration(text string) (time.Duration, error) {
	d, err := api.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration above zero: use one such as 30s or 5m", text)
	}
	return time.Duration(d), nil
}

// pathValue is a path, kept absolute so that it means the same to a background engine.
type pathValue struct {
	target *string
	// isPath refuses text, or says whether it is a path at all.
	isPath func(text string) (bool, error)
}

func path(target *string, initial string) pflag.Value {
	*target = initial
	return pathValue{target, func(string) (bool, error) { return true, nil }}
}

// program is a path, or a bare name to look up on PATH.
func program(target *string, initial string) pflag.Value {
	*target = initial
	return pathValue{target, func(text string) (bool, error) { return strings.Contains(text, "/"), nil }}
}

func store(target *backend.Location) pflag.Value {
	return pathValue{(*string)(target), func(text string) (bool, error) {
		location := backend.Location(text)
		err := location.Check()
		return err == nil && !location.Remote(), err
	}}
}

func (v pathValue) Type() string   { return "path" }
func (v pathValue) String() string { return *v.target }

func (v pathValue) Set(text string) error {
	if text == "" {
		return errors.New("it is empty: give a path")
	}
	isPath, err := v.isPath(text)
	if isPath {
		text, err = absolute(text)
	}
	if err == nil {
		*v.target = text
	}
	return err
}

// A relative value reads a relative path as starting in dir.
type relative interface {
	from(dir, text string) string
}

func (v pathValue) from(dir, text string) string {
	if isPath, _ := v.isPath(text); !isPath {
		return text
	}
	return startingIn(dir, text)
}

func startingIn(dir, text string) string {
	if text == "" || filepath.IsAbs(text) || inHome(text) {
		return text
	}
	return filepath.Join(dir, text)
}

// absolute also expands ~, which no shell does in a config file or after "--flag=".
func absolute(path string) (string, error) {
	if !inHome(path) {
		return filepath.Abs(path)
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, path[1:]), err
}

func inHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }
