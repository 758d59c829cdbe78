package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// File is the config file that was read, or else the one that would be if it were there.
func (s *Settings) File() string { return cmp.Or(s.Config, DefaultFile()) }

// Stamps says how each file that the settings were read from stood, just before it was read.
func (s *Settings) Stamps() Stamps { return s.stamps }

// InFile reports whether it is the config file that has given a setting.
func (s *Settings) InFile(name string) bool { return s.Given(name) && !s.beforeFile.Given(name) }

// clone returns a copy that has flags of its own.
func (s *Settings) clone() *Settings {
	c := new(Settings)
	c.Bind(new(pflag.FlagSet))
	own := c.all // They point to c's fields.
	*c = *s
	c.all = own
	c.sources = maps.Clone(s.sources)
	c.Secrets = slices.Clone(s.Secrets)
	return c
}

// values returns the value of each flag, by its name.
func (s *Settings) values() map[string]string {
	values := map[string]string{}
	for _, flag := range list(s.all) {
		values[flag.Name] = flag.Value.String()
	}
	return values
}

// Reread returns the settings of a running worker as its config file now gives them, and leaves s as it is. Flags and
// variables still beat the file. Beside an error, the result has only its [Settings.Stamps].
//
// A file that is now gone or empty is an error too, unless the user has insisted.
func (s *Settings) Reread(insisted bool) (*Settings, error) {
	if s.stamps[s.File()] == notAFile { // A pipe can be read only once.
		return s, nil
	}
	fresh := s.beforeFile.clone()
	fresh.beforeFile = s.beforeFile
	err := fresh.complete()
	if s.beforeFile.Config != "" && fresh.stamps[s.File()] == missing { // The advice to name a file is for a command that is starting.
		err = s.goneError()
	}
	if err == nil && !insisted {
		err = fresh.checkNotLost(s)
	}
	if err != nil {
		return &Settings{stamps: fresh.stamps}, err
	}

	// These are all that a running worker can take. A setting that is not named here needs a restart.
	next := s.clone()
	next.Config, next.text, next.stamps = fresh.Config, fresh.text, fresh.stamps
	next.Model, next.Python, next.sandbox = fresh.Model, fresh.Python, fresh.sandbox
	next.MaxJobTime, next.MinFreeMemory = fresh.MaxJobTime, fresh.MinFreeMemory
	next.Agents, next.Models, next.LocalModels, next.Scheduler = fresh.Agents, fresh.Models, fresh.LocalModels, fresh.Scheduler
	next.Sections = fresh.Sections
	next.Engine = s.Engine

	next.Restart = nil
	taken := next.values()
	for _, name := range slices.Sorted(maps.Keys(fresh.loaded)) {
		// The process itself may have changed a setting since it was loaded, which is no edit.
		if wanted := fresh.loaded[name]; wanted != taken[name] && wanted != s.loaded[name] && name != "json" {
			next.Restart = append(next.Restart, name)
		}
	}
	if !reflect.DeepEqual(fresh.Engine, s.Engine) {
		next.Restart = append(next.Restart, "engine")
	}
	return next, nil
}

// checkNotLost refuses a config file that had settings, and is gone or empty, as a crash or a full disk leaves it. Any
// other file that parses is an edit: one that was cut short cannot be told from one whose last lines were deleted.
func (s *Settings) checkNotLost(before *Settings) error {
	switch {
	case len(bytes.TrimSpace(before.text)) == 0:
		return nil
	case s.Config == "":
		return s.goneError()
	case len(bytes.TrimSpace(s.text)) == 0:
		return fmt.Errorf("config file %s is empty: if that is meant, write a comment in it", s.File())
	}
	return nil
}

func (s *Settings) goneError() error {
	return fmt.Errorf("config file %s is gone: put it back, or to do without it, write only a comment in it", s.File())
}

// LoadAround follows a [Settings.Load] that has failed. It leaves the config file out, but for the lines that a command
// needs to reach a running engine, which has the rest.
func (s *Settings) LoadAround() error {
	if s.beforeFile == nil {
		return errors.New("a flag or a variable is at fault")
	}
	around := s.beforeFile.clone()
	around.beforeFile = s.beforeFile
	around.Config = s.Config
	for line := range bytes.Lines(s.text) {
		var f file
		top := &place{file: around.Config}
		tree, err := yamltext.Tree(top.file, line)
		if err != nil || line[0] == ' ' || around.decoder().decode(tree, top, &f) != nil {
			continue
		}
		for _, key := range []string{"data-dir", "address", "profile", "payload-key-file", "json"} {
			if node, found := f.Flags[key]; found {
				err = cmp.Or(err, around.loadKey(around.all.Lookup(key), &node, top.child(key)))
			}
		}
		if err != nil {
			return err
		}
	}
	own := s.all // They point to s's fields.
	*s = *around
	s.all = own
	return s.derive()
}
