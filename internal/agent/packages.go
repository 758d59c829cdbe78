package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/packages"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/store"
)

// A session's packages are those of its latest [store.Packages] event. That is committed before any cell that could
// import them has its result, so it is never older than a snapshot. Each host makes the environment from it.

// Install installs what the session's next step would. It is for a step with a step_timeout, which an install must not use up.
func (a *Agent) Install(ctx context.Context, run Run, _ struct{}) (struct{}, error) {
	s, err := a.load(ctx, run)
	if err != nil {
		return struct{}{}, err
	}
	if err := s.checkProgram(); err != nil { // That wait must not use the timeout up, either.
		return struct{}{}, err
	}
	return struct{}{}, s.preparePackages(ctx)
}

// addPendingPackages stores the packages of a turn's input, for the session's next step to install.
func (a *Agent) addPendingPackages(ctx context.Context, run Run, given []string) error {
	if len(given) == 0 {
		return nil
	}
	return a.updatePendingPackages(ctx, run, func(pending []string) []string { return requirement.Merge(pending, given) })
}

func (a *Agent) updatePendingPackages(ctx context.Context, run Run, change func([]string) []string) error {
	_, err := a.Store.UpdateSettings(ctx, run.Session, func(settings *store.Settings) error {
		settings.PendingPackages = api.Packages(strings.Join(change(settings.PendingPackages.List()), "\n"))
		return nil
	})
	if errors.Is(err, store.ErrNotFound) { // The session's first turn was refused, or it has been removed.
		return nil
	}
	return err
}

func (s *session) wantsPackages() bool {
	return len(s.profile.Packages)+len(s.packages.Requested)+len(s.approved) > 0 || s.row.Settings.PendingPackages != ""
}

// preparePackages installs, ahead of a model request, what the profile and the turns' inputs name and what a person
// has approved. A session whose packages cannot be had goes no further, so its snapshot stays as it is.
func (s *session) preparePackages(ctx context.Context) error {
	if !s.wantsPackages() {
		return nil
	}
	given := s.row.Settings.PendingPackages.List()
	err := s.installPackages(ctx, given)
	// A name that cannot be had is dropped too, or one slip of the keyboard would fail every later turn.
	if len(given) > 0 && (err == nil || errors.As(err, new(*job.InputError))) {
		return cmp.Or(s.updatePendingPackages(ctx, s.run, func(pending []string) []string { return without(pending, given) }), err)
	}
	return err
}

func (s *session) installPackages(ctx context.Context, given []string) error {
	next := s.packages
	next.Given = requirement.Merge(next.Given, given)
	next.Requested = requirement.Merge(next.Requested, s.profile.Packages, next.Given)
	installer, done, err := s.installer(ctx)
	defer done()
	if err != nil {
		return &job.InputError{Key: "packages", Problem: err.Error()}
	}

	host := s.likelyHost()
	runsHere := host == "" || host == s.Member.Host
	added := without(next.Requested, s.packages.Requested)
	switch {
	case len(added) > 0, runsHere && len(next.Requested) > 0 && next.Python != installer.Python.Version:
		next, _, err = s.resolve(ctx, installer, next, added)
		if err == nil {
			err = s.recordPackages(ctx, next, changeNotes(next))
		}
	case !slices.Equal(next.Given, s.packages.Given):
		err = s.recordPackages(ctx, next, nil)
	case runsHere:
		_, err = recordedEnvironment(ctx, installer, s.packages)
	}
	if err == nil && len(s.approved) > 0 {
		err = s.addApproved(ctx, installer)
	}
	return err
}

// addApproved gives the session the packages that a person has approved. They were installed then, but others may have
// come since.
func (s *session) addApproved(ctx context.Context, installer packages.Installer) error {
	next, _, err := s.add(ctx, installer, s.packages, s.approved)
	notes := changeNotes(next)
	switch {
	case errors.As(err, new(*job.InputError)):
		next = s.packages
		notes = []string{fmt.Sprintf("%s was approved, but is not installed after all: %v", list(s.approved), err)}
	case err != nil:
		return err
	}
	next.Approved = s.approved
	return s.recordPackages(ctx, next, notes)
}

// add resolves and installs what a cell has asked for. Unlike a person, it cannot overrule what the profile or a turn names.
func (s *session) add(ctx context.Context, installer packages.Installer, to store.Packages, asked []string) (store.Packages, packages.Environment, error) {
	named := requirement.Merge(s.profile.Packages, to.Given)
	to.Requested = slices.Concat(requirement.Merge(to.Requested, asked), named)
	next, environment, err := s.resolve(ctx, installer, to, asked)
	next.Requested = requirement.Merge(without(next.Requested, named), named)
	return next, environment, err
}

// resolve fills in the versions of p, some of whose requirements are new, and makes their environment.
func (s *session) resolve(ctx context.Context, installer packages.Installer, p store.Packages, added []string) (store.Packages, packages.Environment, error) {
	versions, err := installer.Resolve(ctx, packages.Request{Requirements: p.Requested, Recorded: p.Versions, New: added})
	var environment packages.Environment
	if err == nil {
		environment, err = installer.Install(ctx, versions, p.Versions)
	}
	if err != nil && len(added) == 0 {
		return p, "", lostPackages(err)
	} else if err != nil {
		return p, "", packagesError(fmt.Errorf("%s could not be installed: %w", list(added), err))
	}
	if err := s.bench.CollectPackages(time.Now().Add(-packages.MaxUnused)); err != nil {
		s.Logger.Warn("could not delete the packages that nothing uses", "error", err)
	}

	next := store.Packages{Requested: p.Requested, Given: p.Given, Versions: versions, Python: installer.Python.Version}
	for _, change := range installer.Changes(p.Versions, versions) {
		next.Changed = append(next.Changed, change.String())
	}
	return next, environment, nil
}

// recordedEnvironment returns the environment that has just the recorded versions.
func recordedEnvironment(ctx context.Context, installer packages.Installer, recorded store.Packages) (packages.Environment, error) {
	environment, err := installer.Install(ctx, recorded.Versions, nil)
	if err != nil {
		return "", lostPackages(err)
	}
	return environment, nil
}

func lostPackages(cause error) error {
	return packagesError(fmt.Errorf("the versions that the session has recorded could not be installed: %w\n"+
		"Its variables and files are kept. Go on when the index has those, or name other versions with --package", cause))
}

// packagesError says whether an install is worth another attempt.
func packagesError(err error) error {
	if errors.As(err, new(*packages.UnavailableError)) {
		return &job.InputError{Key: "packages", Problem: job.Clip(err.Error(), job.PreviewBytes)}
	}
	return &job.DependencyError{Cause: err}
}

func (s *session) recordPackages(ctx context.Context, p store.Packages, notes []string) error {
	events := []store.Event{{ID: job.DerivedID("pkg", s.row.ID, s.head), At: s.Now(), Body: p}}
	if len(notes) > 0 {
		events = append(events, store.Event{ID: job.DerivedID("not", events[0].ID), At: s.Now(), Body: store.Notice{Notes: notes}})
	}
	_, err := s.commit(ctx, store.Commit{Events: events})
	return err
}

func changeNotes(p store.Packages) []string {
	if len(p.Changed) == 0 {
		return nil
	}
	return []string{"These packages have changed their version: " + strings.Join(p.Changed, ", ") + ". Variables that were made before may behave differently."}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(text string) bool { return slices.Contains(some, text) })
}

// installer returns one whose progress the session's followers see, until done is called.
func (s *session) installer(ctx context.Context) (_ packages.Installer, done func(), _ error) {
	shown := s.row.Settings.Progress // A worker that died may have left one.
	show := func(progress string) {
		if progress == shown {
			return
		}
		shown = progress
		ctx, cancel := job.Uncancelled(ctx)
		defer cancel()
		_, _ = s.Store.UpdateSettings(ctx, s.run.Session, func(settings *store.Settings) error { // It is only for show.
			settings.Progress = progress
			return nil
		})
	}
	installer, err := s.bench.Installer(ctx, show)
	return installer, func() { show("") }, err
}

// findEnvironment sets s.environment, and makes it if this host lacks it.
func (s *session) findEnvironment(ctx context.Context) error {
	if len(s.packages.Versions) == 0 {
		return nil
	}
	installer, done, err := s.installer(ctx)
	defer done()
	if err == nil {
		s.environment, err = recordedEnvironment(ctx, installer, s.packages)
	}
	return err
}

// changesFor returns the packages of which a kernel would find another version in an environment than it does now.
func (s *session) changesFor(ctx context.Context, k *kernel.Kernel, environment packages.Environment) []packages.Change {
	if k.Environment() == environment {
		return nil
	}
	installer, _ := s.bench.Installer(ctx, nil) // It has made the environment, and so has its Python.
	return installer.Changes(k.Environment().Versions(), environment.Versions())
}
