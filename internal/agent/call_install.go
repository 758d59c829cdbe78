package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/packages"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// An InstallPolicy says what runtime.install may do. It is one of the words below, or else the names of the only packages
// that may be installed, with nobody asked. The empty one asks a person.
type InstallPolicy []string

// The words of an [InstallPolicy].
const (
	installAsk   = "ask"
	installAllow = "allow"
	installDeny  = "deny"
)

func (p InstallPolicy) is(word string) bool {
	return len(p) == 1 && strings.EqualFold(p[0], word) || len(p) == 0 && word == installAsk
}

// Check refuses a policy that would not mean what it seems to.
func (p InstallPolicy) Check() error {
	for _, name := range p {
		isWord := slices.Contains([]string{installAsk, installAllow, installDeny}, strings.ToLower(name))
		if isWord && len(p) > 1 || requirement.Check(name) != nil || strings.ContainsAny(name, "[<>=~!; ") {
			return fmt.Errorf("%.80q does not belong here: write ask, allow or deny, or a list of packages' names with no versions", name)
		}
	}
	return nil
}

// Advice tells the model, in a sentence, how it can get a package.
func (p InstallPolicy) Advice() string {
	const call = "`await runtime.install(\"name\")`"
	switch {
	case p.is(installAsk):
		return call + " asks a person for a package. Then `await runtime.wait()`: their verdict wakes you."
	case p.is(installAllow):
		return call + " installs a package at once."
	case p.is(installDeny):
		return "You may not install packages: do without, or ask the person to add one with --package."
	}
	return call + " installs a package, but only one of these: " + strings.Join(p, ", ") + "."
}

// refusal is nil for requirements that are allowed, or that a person may allow.
func (p InstallPolicy) refusal(requirements []string) error {
	if p.is(installAsk) || p.is(installAllow) {
		return nil
	}
	for _, name := range requirement.Names(requirements) {
		if p.is(installDeny) || !slices.Contains(requirement.Names(p), name) {
			return fmt.Errorf("%s is not allowed. %s", name, p.Advice())
		}
	}
	return nil
}

// maxInstallBytes keeps the arguments of runtime.install whole in the event of the call.
const maxInstallBytes = 4000

// installArguments are what a person is asked to approve.
type installArguments struct {
	Packages []string `json:"packages"`
}

// An installCall is a call of runtime.install. Once it has been made, it holds what it installed.
type installCall struct {
	*toolbox.Call
	next        store.Packages
	environment packages.Environment
}

// prepareInstall returns the call that adds packages to others. Making it changes nothing in the session.
func (s *session) prepareInstall(to store.Packages, arguments json.RawMessage) *installCall {
	var asked installArguments
	c := new(installCall)
	c.Call = toolbox.Builtin(kernel.MethodInstall, arguments, func(ctx context.Context) (json.RawMessage, error) {
		installer, done, err := s.installer(ctx)
		defer done()
		if err == nil {
			c.next, c.environment, err = s.add(ctx, installer, to, asked.Packages)
		}
		if input, ok := errors.AsType[*job.InputError](err); ok {
			err = errors.New(input.Problem)
		}
		all, versions := packages.ByName(c.next.Versions), map[string]string{}
		for _, name := range requirement.Names(asked.Packages) {
			if version, needed := all[name]; needed { // Its marker may name another system.
				versions[name] = version
			}
		}
		return encode(versions), err
	})
	switch err := json.Unmarshal(arguments, &asked); {
	case err != nil || len(asked.Packages) == 0:
		c.Refusal = errors.New(`name some packages, as {"packages": ["pandas"]}`)
	case len(arguments) > maxInstallBytes:
		c.Refusal = fmt.Errorf("the names are over the limit of %d bytes: ask for fewer at once", maxInstallBytes)
	default:
		c.Refusal = cmp.Or(s.profileErr, requirement.Check(asked.Packages...), s.profile.Install.refusal(asked.Packages))
	}
	c.Approval = c.Refusal == nil && s.profile.Install.is(installAsk) && len(without(asked.Packages, slices.Concat(to.Requested, to.Versions))) > 0
	return c
}

// prepareHeldInstall is the [followup.Manager]'s PrepareInstall. The session takes the packages on when it reads the verdict.
func (a *Agent) prepareHeldInstall(ctx context.Context, row store.Session, arguments json.RawMessage) (*toolbox.Call, error) {
	s, err := a.load(ctx, Run{Session: row.Name, ID: row.Owner})
	if errors.Is(err, ErrSuperseded) { // A new turn has just begun, and the hold goes on.
		return nil, store.ErrConflict
	}
	return s.prepareInstall(s.packages, arguments).Call, err
}

// approvedPackages returns what a call has installed, if it is an install that a person approved.
func approvedPackages(call store.HostCall) []string {
	var asked installArguments
	if call.Name == kernel.MethodInstall && call.Hold != "" && call.Status == store.CallCompleted {
		_ = json.Unmarshal([]byte(call.Arguments), &asked) // prepareInstall has read them.
	}
	return asked.Packages
}

type installArgs struct {
	installArguments
	// Imported names the packages that the kernel has imported.
	Imported []string `json:"imported"`
}

type installReply struct {
	toolReply
	Environment packages.Environment `json:"environment,omitempty"`
}

// install answers runtime.install. To repeat an install does no harm, so it needs no mark. The packages become the
// session's with the cell's result.
func (h *callHandler) install(ctx context.Context, request kernel.Call, args installArgs) (json.RawMessage, error) {
	latest, err := h.withLatest(ctx)
	if err != nil {
		return nil, err
	}
	awaited, cancel := request.WhileAwaited(ctx)
	defer cancel()
	call := latest.prepareInstall(h.packagesSoFar(), encode(args.installArguments))
	if call.Approval {
		return h.holdCall(ctx, request, call.Call)
	}
	outcome, err := followup.MakeCall(awaited, call.Call, toolbox.NoLedger)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), errStopping)
	}
	entry := ledgerEntry{Call: h.callEvent(request.Method, call.Arguments, outcome), NoEffect: outcome.Error != ""}
	reply := installReply{toolReply: replyOf(outcome)}
	if outcome.Error != "" {
		return h.recordReply(ctx, request, entry, reply)
	}
	entry.Packages = &call.next

	k, err := h.bench.Attach(ctx, h.running.Kernel)
	if err != nil {
		return nil, err
	}
	imported := requirement.Names(args.Imported)
	changes := h.changesFor(ctx, k, call.environment)
	if i := slices.IndexFunc(changes, func(c packages.Change) bool { return slices.Contains(imported, c.Name) }); i >= 0 {
		reply.toolReply = toolReply{Error: fmt.Sprintf("it is installed, and changes %s, which this Python has already imported. "+
			"Go on in the next cell: it starts in a new process, with your variables and the new version", changes[i])}
		return h.recordReply(ctx, request, entry, reply)
	}
	if err := k.Use(call.environment); err != nil {
		return nil, err
	}
	reply.Environment = call.environment
	return h.recordReply(ctx, request, entry, reply)
}

// packagesSoFar returns the session's packages, with those that the running cell has installed.
func (h *callHandler) packagesSoFar() store.Packages {
	for _, call := range slices.Backward(latestRecords(h.running.Calls)) {
		if installed := entryOf(call).Packages; installed != nil {
			return *installed
		}
	}
	return h.packages
}
