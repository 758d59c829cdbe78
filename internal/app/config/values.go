package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
)

var (
	modulePattern   = regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// kinds has a parser for each kind of value, which flags and the config file's `is` tags name. A relative
// path starts in dir, or with none in the working folder. An error quotes the text only if that cannot be a secret.
var kinds = map[string]func(text, dir string) (any, error){
	"text": func(text, _ string) (any, error) { return text, nil },
	"switch": func(text, _ string) (any, error) {
		on, err := strconv.ParseBool(text)
		return on, unless(err == nil, "%q is not a switch's value: use true or false", text)
	},
	"count": func(text, _ string) (any, error) {
		n, err := strconv.ParseInt(text, 10, 32)
		return n, unless(err == nil && n > 0, "%q is not a number above zero: use a whole one, such as 64", text)
	},
	"limit": func(text, _ string) (any, error) {
		n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
		return n, unless(err == nil && n > 0, "%q is not a whole number above zero: use digits, or leave the key out", text)
	},
	"dollars": func(text, _ string) (any, error) {
		amount, err := strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
		return amount, unless(err == nil && amount >= 0 && !math.IsInf(amount, 0), "%q is not a number of dollars: use one such as 2.50", text)
	},
	"duration": func(text, _ string) (any, error) {
		d, err := api.ParseDuration(text)
		return d, unless(err == nil && d > 0, "%q is not a duration above zero: use one such as 30s or 5m", text)
	},
	"size": func(text, _ string) (any, error) {
		n, err := humanize.ParseBytes(text)
		return n, unless(err == nil && n >= humanize.MByte && n <= math.MaxInt64, "%q is not a size of 1MB or more: use one such as 512MiB or 4GB", text)
	},
	"port": func(text, _ string) (any, error) {
		n, err := strconv.ParseUint(text, 10, 16)
		return n, unless(err == nil && n > 0, "%q is not a port: use a number from 1 to 65535", text)
	},
	"host:port": func(text, _ string) (any, error) { // An empty one is the embedded engine, whatever the config file says.
		_, port, _ := net.SplitHostPort(text)
		n, err := strconv.ParseUint(port, 10, 16)
		return text, unless(text == "" || err == nil && n > 0, "%q is not an address: use HOST:PORT, such as localhost:7233", text)
	},
	"url": func(text, _ string) (any, error) {
		u, err := url.Parse(text)
		return text, unless(err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https"), "it is not an HTTP URL: give one that starts with http:// or https://, and names a host")
	},
	"name": func(text, _ string) (any, error) {
		return text, unless(text != "" && text == strings.TrimSpace(text), "%q is not a name: give one that is not empty, with no space around it", text)
	},
	"module": func(text, _ string) (any, error) {
		return text, unless(modulePattern.MatchString(text) && !strings.HasSuffix(text, ".py"), "%q is not a Python module's name: write it as for import, such as myapp.results", text)
	},
	"variable": func(text, _ string) (any, error) {
		return text, unless(variablePattern.MatchString(text), "it is not a variable's name: name the variable that holds the key, such as MY_API_KEY")
	},
	"template": func(text, _ string) (any, error) {
		if httpclient.MentionsContext(text) {
			return text, httpclient.ErrContextElsewhere
		}
		return text, unless(!strings.Contains(reference.ReplaceAllString(text, ""), "${"), "only a variable's name may follow ${: write it like ${MY_API_KEY}")
	},
	"encoding":      func(text, _ string) (any, error) { return textfile.ParseEncoding(text) },
	"provider type": func(text, _ string) (any, error) { return choose(text, providers.Types()) },
	"provider/name": func(text, _ string) (any, error) { return text, checkModel(text) },
	"model":         func(text, dir string) (any, error) { return anchoredModel(text, dir) },
	"path":          func(text, dir string) (any, error) { return absolute(text, dir) },
	"program": func(text, dir string) (any, error) { // A bare name is looked up on PATH.
		if text != "" && !strings.Contains(text, "/") {
			return text, nil
		}
		return absolute(text, dir)
	},
	"store": func(text, dir string) (any, error) {
		if err := backend.Location(text).Check(); err != nil || backend.Location(text).Remote() {
			return text, err
		}
		return absolute(text, dir)
	},
}

// parse checks a text, and returns it as the YAML scalar that a field of type t reads. A kind such as
// "on|off" is a choice of words.
func parse(kind, text, dir string, t reflect.Type) (yaml.Node, error) {
	parser, named := kinds[kind]
	if !named {
		parser = func(text, _ string) (any, error) { return choose(text, strings.Split(kind, "|")) }
	}
	value, err := parser(text, dir)
	scalar := yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	if t.Kind() == reflect.String {
		scalar.Tag = "!!str" // So that 00123 and null stay as they were typed.
	}
	return scalar, err
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func choose(text string, words []string) (string, error) {
	word := strings.ToLower(text)
	if len(words) > 3 { // So many would read badly with "or" between them.
		return word, unless(slices.Contains(words, word), "got %q, want one of %s", text, strings.Join(words, ", "))
	}
	return word, unless(slices.Contains(words, word), "%q is not a choice: use %s", text, strings.Join(words, " or "))
}

func checkModel(text string) error {
	provider, name, _ := strings.Cut(text, "/")
	return unless(text == "" || provider != "" && name != "", "%q is not a model: use PROVIDER/NAME, such as ollama/qwen3", text)
}

// anchoredModel makes a scripted model's path absolute.
func anchoredModel(text, dir string) (string, error) {
	script, ok := strings.CutPrefix(text, "scripted/")
	if !ok || script == "" || filepath.IsAbs(script) {
		return text, checkModel(text)
	}
	script, err := absolute(script, dir)
	return "scripted/" + script, err
}

// noFolder is the folder of a value that is in no file, as in a program's [Definition].
const noFolder = "."

// absolute makes a path mean the same to a background engine. It expands ~, which no shell does in a
// config file or after "--flag=".
func absolute(path, dir string) (string, error) {
	switch {
	case path == "":
		return "", errors.New("it is empty: give a path")
	case path == "~" || strings.HasPrefix(path, "~/"):
		home, err := os.UserHomeDir()
		return filepath.Join(home, path[1:]), err
	case filepath.IsAbs(path):
		return filepath.Clean(path), nil
	case dir == noFolder:
		return "", fmt.Errorf("%q is relative, and the worker has another working folder: give the whole path", path)
	}
	return filepath.Abs(filepath.Join(dir, path))
}

// An anchored flag takes a value from a file, where a relative path starts in that file's folder.
type anchored interface {
	setFrom(dir, text string) error
}

// value is a flag of one of the [kinds].
type value[T any] struct {
	target *T
	kind   string
}

func flagOf[T any](target *T, initial T, kind string) pflag.Value {
	*target = initial
	return value[T]{target, kind}
}

// Choice is a flag that takes one of some words, in any letter case. The first is the default.
func Choice(target *string, words ...string) pflag.Value {
	return flagOf(target, words[0], strings.Join(words, "|"))
}

func (v value[T]) Type() string          { return v.kind }
func (v value[T]) String() string        { return fmt.Sprint(*v.target) }
func (v value[T]) Set(text string) error { return v.setFrom("", text) }

func (v value[T]) setFrom(dir, text string) error {
	scalar, err := parse(v.kind, text, dir, reflect.TypeFor[T]())
	if err != nil {
		return err
	}
	return scalar.Decode(v.target)
}

// Explain rewords a flag's refusal of text so that it ends with what to do. The flag library's own types
// answer with the name of the Go function that failed.
func Explain(flag *pflag.Flag, text string, err error) error {
	switch flag.Value.Type() {
	case "bool":
		_, refusal := kinds["switch"](text, "")
		return cmp.Or(refusal, err)
	case "int":
		return fmt.Errorf("%q is not a whole number: use digits, such as 25", text)
	}
	return err
}

// size is a number of bytes. Its text is exact, as a background engine parses it again.
type size int64

func (s size) String() string {
	switch {
	case s%humanize.GiByte == 0:
		return fmt.Sprintf("%dGiB", s/humanize.GiByte)
	case s%humanize.MiByte == 0:
		return fmt.Sprintf("%dMiB", s/humanize.MiByte)
	}
	return fmt.Sprintf("%dB", int64(s))
}

// A repeatable flag may be given several times, or as a list in the config file.
type repeatable interface{ GetSlice() []string }

// paths is a sorted set, so that order makes no difference between commands.
type paths []string

func (p *paths) Type() string          { return "path" }
func (p *paths) String() string        { return strings.Join(*p, ", ") }
func (p *paths) GetSlice() []string    { return *p }
func (p *paths) Set(text string) error { return p.setFrom("", text) }

func (p *paths) setFrom(dir, text string) error {
	path, err := absolute(text, dir)
	if err == nil {
		*p = sortedSet(append(*p, path))
	}
	return err
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

type users struct{ *loopback.Users }

func (u users) Type() string       { return "users" }
func (u users) GetSlice() []string { return []string{u.String()} }

func (u users) Set(text string) error {
	parsed, err := loopback.ParseUsers(u.String() + "," + text)
	if err == nil {
		*u.Users = parsed
	}
	return err
}
