package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/kernel"
)

// confinement holds the settings that [Settings.Sandbox] puts together.
type confinement struct {
	mode, network         string
	allowRead, allowWrite paths
	memory, fileSize      size
	disk                  size
	processes             int
}

func (c *confinement) bind(flags *pflag.FlagSet) {
	flags.Var(choice(&c.mode, "on", "off"), "sandbox", "whether cells are confined")
	flags.Var(choice(&c.network, "none", "web", "all"), "network", "what cells may connect to; web is ports 80 and 443 of public addresses")
	flags.Var(&c.allowRead, "allow-read", "a file or folder that cells may also read; repeatable")
	flags.Var(&c.allowWrite, "allow-write", "a file or folder that cells may also write; repeatable")
	flags.Var(newValue(&c.memory, kernel.DefaultMaxMemory, "size", parseSize), "max-memory", "memory for each process of a cell")
	flags.Var(newValue(&c.fileSize, kernel.DefaultMaxFileSize, "size", parseSize), "max-file-size", "the largest file that a cell may write")
	flags.Var(newValue(&c.disk, kernel.DefaultMaxDisk, "size", parseSize), "max-disk", "disk for all the files of a session")
	flags.Var(count(&c.processes, kernel.DefaultMaxProcesses), "max-processes", "processes that a session's cells may have at once")
}

// checkSandbox refuses a flag that asks for a limit which nothing would enforce. A variable or the
// config file may be meant for runs with the sandbox on, and counts as not given.
func (s *Settings) checkSandbox() error {
	if s.confinement.mode == "on" {
		return nil
	}
	for name, limits := range map[string]bool{
		"network": s.confinement.network != "all", "allow-read": false, "allow-write": false,
		"max-memory": true, "max-file-size": true, "max-disk": true, "max-processes": true,
	} {
		if limits && s.GivenAsFlag(name) {
			return fmt.Errorf("--%s needs the sandbox, and %s turns it off: drop one of them", name, s.Source("sandbox"))
		}
		delete(s.sources, name)
	}
	return nil
}

// Sandbox returns how cells are confined. It hides the store and the config file from them.
func (s *Settings) Sandbox() kernel.Sandbox {
	c := &s.confinement
	hide := append([]string{DefaultFile()}, s.Store.Files()...)
	if s.Config != "" {
		hide = append(hide, s.Config)
	}
	hide = append(hide, s.Secrets...)
	return kernel.Sandbox{
		Off: c.mode == "off", Network: kernel.Network(c.network),
		AllowRead: c.allowRead, AllowWrite: c.allowWrite, Hide: hide,
		MaxMemory: int64(c.memory), MaxFileSize: int64(c.fileSize), MaxDisk: int64(c.disk), MaxProcesses: c.processes,
	}
}

// choice is one of some words, by default the first.
func choice(target *string, words ...string) pflag.Value {
	return newValue(target, words[0], strings.Join(words, "|"), func(text string) (string, error) {
		word := strings.ToLower(text)
		if !slices.Contains(words, word) {
			return "", fmt.Errorf("%q is not a choice: use %s", text, strings.Join(words, " or "))
		}
		return word, nil
	})
}

func count(target *int, initial int) pflag.Value {
	return newValue(target, initial, "count", func(text string) (int, error) {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n < 1 {
			return 0, fmt.Errorf("%q is not a number above zero: use one such as %d", text, initial)
		}
		return int(n), nil
	})
}

// size is a number of bytes. Its text is exact, as a background engine parses it again.
type size int64

func (n size) String() string {
	switch {
	case n%humanize.GiByte == 0:
		return fmt.Sprintf("%dGiB", n/humanize.GiByte)
	case n%humanize.MiByte == 0:
		return fmt.Sprintf("%dMiB", n/humanize.MiByte)
	default:
		return fmt.Sprintf("%dB", n)
	}
}

func parseSize(text string) (size, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || n < humanize.MByte || n > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size of 1MB or more: use one such as 512MiB or 4GB", text)
	}
	return size(n), nil
}

// paths is a repeatable [pathValue]. It is a set, so that order makes no difference between commands.
type paths []string

func (p *paths) Type() string             { return "path" }
func (p *paths) String() string           { return strings.Join(*p, ", ") }
func (p *paths) GetSlice() []string       { return *p }
func (p *paths) Append(text string) error { return p.Set(text) }

func (p *paths) Set(text string) error {
	var one string
	if err := path(&one, "").Set(text); err != nil {
		return err
	}
	if i, found := slices.BinarySearch(*p, one); !found {
		*p = slices.Insert(*p, i, one)
	}
	return nil
}

func (p *paths) Replace(texts []string) error {
	*p = nil
	for _, text := range texts {
		if err := p.Set(text); err != nil {
			return err
		}
	}
	return nil
}

func (*paths) from(dir, text string) string { return startingIn(dir, text) }
