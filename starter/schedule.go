package starter

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
)

const maxEvery = api.Duration(365 * 24 * time.Hour)

var scheduleID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// Schedule wakes one session again and again. It has either Every or Cron.
type Schedule struct {
	// ID defaults to one made from the session, the times and the text.
	ID      string `json:"id"`
	Session string `json:"session"`
	// Every is a whole number of seconds, from 1s to 365d. It counts from when the schedule is added.
	Every api.Duration `json:"every,omitempty"`
	// Cron has five fields, or is a word such as "@daily". Several such lines, separated by semicolons,
	// fire at the times of each.
	Cron string `json:"cron,omitempty"`
	// Zone is the IANA name of the time zone that Cron is read in. It defaults to this machine's.
	Zone string `json:"tz,omitempty"`
	Text string `json:"text"`
	// Turn holds the settings of each turn that the schedule starts. An open turn keeps its own.
	Turn api.TurnInput `json:"turn_input,omitzero"`

	// Next holds up to ten coming times, in Zone or else in UTC. Temporal sets it, and Paused.
	Next   []time.Time `json:"next"`
	Paused bool        `json:"paused,omitempty"`
	// LastTurn is where the session's latest turn stands, whatever started it. [Client.Schedules] sets it,
	// once the session exists.
	LastTurn api.State `json:"last_turn,omitzero"`
}

// Check returns an [ErrInvalid] for what can be seen to be wrong without asking Temporal.
func (s Schedule) Check() error {
	if err := limits.CheckName(s.Session); err != nil {
		return err
	}
	if err := s.input().Validate(); err != nil {
		return invalid(err)
	}
	switch {
	case s.ID != "" && !scheduleID.MatchString(s.ID):
		return limits.Invalidf("id: got %.60q, want up to 100 letters, digits, dots, dashes and underscores", s.ID)
	case (s.Every == 0) == (s.Cron == ""):
		return limits.Invalidf("a schedule has an interval or a cron line: give one of them")
	case s.Cron != "":
		return s.checkCron()
	case s.Every < api.Duration(time.Second) || s.Every > maxEvery || s.Every%api.Duration(time.Second) != 0:
		return limits.Invalidf("every: got %s, want a whole number of seconds from 1s to 365d", s.Every)
	case s.Zone != "":
		return limits.Invalidf("tz: an interval is the same in every zone: drop the zone, or give a cron line")
	}
	return nil
}

func (s Schedule) checkCron() error {
	lines, err := parseCron(s.Cron)
	if err != nil {
		return limits.Invalidf("cron: %v", err)
	}
	for _, line := range lines {
		if line.ambiguity != nil {
			return limits.Invalidf("cron: got %.60q: %v", s.Cron, line.ambiguity)
		}
	}
	if s.Zone != "" && !isZone(s.Zone) {
		return limits.Invalidf("tz: got %.60q, want an IANA name, such as Europe/Berlin or UTC", s.Zone)
	}
	return nil
}

// complete checks the schedule, and fills in its defaults.
func (s *Schedule) complete() error {
	if err := s.Check(); err != nil {
		return err
	}
	s.Cron = strings.Join(strings.Fields(s.Cron), " ")
	if s.Cron != "" && s.Zone == "" {
		if s.Zone = localZone(); s.Zone == "" {
			return limits.Invalidf("tz: this machine's zone has no IANA name: give one, such as Europe/Berlin")
		}
	}
	if s.ID == "" {
		sum, err := digest(s.Session, s.Every, s.Cron, s.Zone, s.Text)
		if err != nil {
			return err
		}
		s.ID = fmt.Sprintf("sch_%.12s", sum)
	}
	return nil
}

func (s Schedule) input() api.WakeInput {
	return api.WakeInput{Session: s.Session, Text: s.Text, Turn: s.Turn}
}

func (s Schedule) spec(now time.Time) (client.ScheduleSpec, error) {
	if s.Cron == "" {
		// Temporal counts intervals from 1970, so that every hourly schedule would fire at once.
		every := time.Duration(s.Every)
		return client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: every, Offset: time.Duration(now.Unix()) * time.Second % every}}}, nil
	}
	lines, err := parseCron(s.Cron)
	if err != nil {
		return client.ScheduleSpec{}, err
	}
	zone, err := time.LoadLocation(s.Zone)
	if err != nil {
		return client.ScheduleSpec{}, err
	}
	return cronSpec(lines, zone), nil
}

// memo is for the schedule's action. It holds what cannot be read back from spec.
func (s Schedule) memo(spec client.ScheduleSpec) map[string]any {
	return map[string]any{memoCron: s.Cron, memoZone: s.Zone, memoFingerprint: fingerprint(spec)}
}

// fingerprint is a hash of the parts of a spec that depend on its zone.
func fingerprint(spec client.ScheduleSpec) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, spec.TimeZoneName, spec.Calendars, spec.Skip)))
}

// isAsWritten reports whether spec still has the calendars that were stored together with memo.
func isAsWritten(spec client.ScheduleSpec, memo map[string]any) bool {
	return fingerprint(spec) == fromPayload[string](memo[memoFingerprint])
}

// localZone returns the IANA name of this machine's zone, or "". Package time knows it only as "Local".
func localZone() string {
	name, set := os.LookupEnv("TZ")
	if !set {
		name = "/etc/localtime"
	}
	if name = strings.TrimPrefix(name, ":"); !filepath.IsAbs(name) {
		switch {
		case name == "":
			return "UTC"
		case isZone(name):
			return name
		}
		return ""
	}
	target, _ := os.Readlink(name) // It may be a copy, or missing.
	debian, _ := os.ReadFile("/etc/timezone")
	for _, path := range []string{name, target, "zoneinfo/" + strings.TrimSpace(string(debian))} {
		if _, zone, _ := strings.Cut(path, "zoneinfo/"); isZone(zone) {
			return zone
		}
	}
	if abbreviation, _ := time.Now().Zone(); abbreviation == "UTC" {
		return "UTC"
	}
	return ""
}

func isZone(name string) bool {
	_, err := time.LoadLocation(name)
	return err == nil && name != "" && name != "Local"
}
