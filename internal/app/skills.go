package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

// openSkills reads a profile's skills as a worker with these settings would.
func (a *App) openSkills(profile string) (*skill.Set, error) {
	agent := a.Settings.Agents[profile]
	skills, err := skill.Open(agent.Skills, nil)
	if err == nil && skills != nil {
		err = a.checkSkillsReadable(skills, agent.AllowWrite)
	}
	if err != nil {
		return nil, Invalidf("agents.%s.skills: %w", profile, err)
	}
	return skills, nil
}

func (a *App) checkSkillsReadable(skills *skill.Set, allowWrite []string) error {
	sandbox := a.Settings.Sandbox()
	sandbox.AllowWrite = slices.Concat(sandbox.AllowWrite, allowWrite)
	bench, err := kernel.New(kernel.Config{Dir: a.Settings.DataDir, Sandbox: sandbox, Skills: skills})
	if err != nil {
		return err
	}
	defer bench.Close()
	return bench.CheckSkills()
}

// examineSkills names the skills of each profile.
func (a *App) examineSkills(context.Context) Check {
	var lines, warnings []string
	var faults []error
	for _, profile := range slices.Sorted(maps.Keys(a.Settings.Agents)) {
		skills, err := a.openSkills(profile)
		faults = append(faults, err)
		var names []string
		for _, s := range skills.Skills() {
			names = append(names, s.Name)
		}
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf("agents.%s has %s: %s", profile, phrase.Count(len(names), "skill"), strings.Join(names, ", ")))
		}
		warnings = append(warnings, skills.Warnings()...)
	}
	slices.Sort(warnings)
	switch err := errors.Join(faults...); {
	case err != nil:
		return failed(err)
	case len(warnings) > 0:
		return warned(strings.Join(slices.Concat(lines, slices.Compact(warnings)), "\n"), "put what a skill needs in its own folder, or in the profile's allow_read")
	case len(lines) == 0:
		return passed("none")
	}
	return passed("%s", strings.Join(lines, "\n"))
}
