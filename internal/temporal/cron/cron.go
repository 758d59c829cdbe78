// Package cron reads cron lines, and turns them into the calendars of a Temporal schedule. It calls no server.
//
// Temporal can read a line itself, but it has no L, W or #, and it compares a calendar with its zone's clock, so near
// a change of the clocks it misses times and repeats others. A schedule with such times gets calendars in UTC
// instead, which hold each instant at which classic cron would fire.
package cron

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
)

const (
	maxBytes = 1 << 10
	maxLines = 10
	// Advice ends an error about a line that is wrong as a whole.
	Advice = `write minute, hour, day, month and weekday, such as "30 9 * * mon-fri"`
)

var words = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

// field describes the values that one field of a cron line can have.
type field struct {
	name        string
	first, last int
	// names are those of the values from first on.
	names []string
}

var (
	secondField  = field{name: "second", last: 59}
	minuteField  = field{name: "minute", last: 59}
	hourField    = field{name: "hour", last: 23}
	dayField     = field{name: "day", first: 1, last: 31}
	monthField   = field{name: "month", first: 1, last: 12, names: strings.Fields("january february march april may june july august september october november december")}
	weekdayField = field{name: "weekday", last: 7, names: strings.Fields("sunday monday tuesday wednesday thursday friday saturday")}
	yearField    = field{name: "year", first: century, last: lastYear}
)

// A Line is one cron line, parsed.
type Line struct {
	text string
	calendar
	// dayRules and weekdayRules are the items that no set can hold, such as L and mon#2.
	dayRules, weekdayRules []dateRule
	// periodic means that the line follows the clock through a change, as an hourly one must. Any
	// other line names times of day, and each of those fires once.
	periodic bool
	// ambiguity says why a new schedule may not have this line. A stored one can.
	ambiguity error
}

type dateRule func(date time.Time) bool

// Parse reads lines that are separated by semicolons, and may be followed by a comment.
func Parse(text string) ([]Line, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("want at most %d bytes", maxBytes)
	}
	if strings.Contains(strings.TrimSpace(text), "\n") {
		return nil, fmt.Errorf("got %.60q: put a semicolon between lines", text)
	}
	uncommented, _, _ := strings.Cut(strings.Join(strings.Fields(text), " "), " #")
	parts := strings.Split(uncommented, ";")
	if len(parts) > maxLines {
		return nil, fmt.Errorf("got %d lines, want at most %d: add a second schedule", len(parts), maxLines)
	}
	var lines []Line
	for _, part := range parts {
		line, err := parseLine(strings.TrimSpace(part))
		if err != nil {
			return nil, fmt.Errorf("got %.60q: %w", text, err)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// Check returns an error if a new schedule may not have the text: it cannot be parsed, or classic cron and Temporal
// would read it in different ways.
func Check(text string) error {
	lines, err := Parse(text)
	for _, line := range lines {
		if line.ambiguity != nil {
			return fmt.Errorf("got %.60q: %w", text, line.ambiguity)
		}
	}
	return err
}

func parseLine(text string) (Line, error) {
	line := Line{text: text}
	written := strings.Fields(cmp.Or(words[text], text))
	var fields []string
	switch {
	case strings.Contains(text, "TZ="):
		return line, errors.New("it names a zone: give that as tz instead")
	case strings.HasPrefix(text, "@every"):
		return line, errors.New("@every is an interval: give that as every instead")
	case strings.Contains(text, "?"):
		return line, errors.New("? is not classic cron: write * for it, and weekdays by name, as Sunday is 0 here")
	case len(written) == 5:
		fields = slices.Concat([]string{"0"}, written, []string{"*"})
	case len(written) == 6:
		fields = slices.Concat([]string{"0"}, written)
	case len(written) == 7:
		fields = written
	default:
		return line, errors.New(Advice)
	}
	err := line.read(fields)
	line.ambiguity = dayAndWeekday(written)
	if len(written) == 6 && !strings.HasPrefix(written[5], "2") {
		line.ambiguity = fmt.Errorf("a sixth field is a year, such as 2030: write %q without it, or %q if the first is the second", strings.Join(written[:5], " "), text+" *")
		if err != nil {
			return line, line.ambiguity
		}
	}
	return line, err
}

// dayAndWeekday refuses a line that has both. Classic cron then fires on either, unless one starts
// with a star, and Temporal on both.
func dayAndWeekday(fields []string) error {
	day := 2
	if len(fields) == 7 {
		day++
	}
	weekday := day + 2
	if fields[day] == "*" || fields[weekday] == "*" || strings.HasPrefix(fields[weekday], "+") {
		return nil
	}
	with := func(i int, text string) string {
		return strings.Join(slices.Replace(slices.Clone(fields), i, i+1, text), " ")
	}
	either, both := ", as classic cron would", ""
	if strings.HasPrefix(fields[day], "*") || strings.HasPrefix(fields[weekday], "*") {
		either, both = both, either
	}
	return fmt.Errorf("it has a day and a weekday: write %q for the dates that match either%s, or %q for those that match both%s",
		with(weekday, "*")+"; "+with(day, "*"), either, with(weekday, "+"+fields[weekday]), both)
}

// read fills the line from all seven fields.
func (l *Line) read(fields []string) error {
	var days, weekdays []string
	days, l.dayRules = splitRules(fields[3], dayRule)
	weekdays, l.weekdayRules = splitRules(strings.TrimPrefix(fields[5], "+"), weekdayRule)
	err := cmp.Or(
		secondField.read(&l.seconds, strings.Split(fields[0], ",")),
		minuteField.read(&l.minutes, strings.Split(fields[1], ",")),
		hourField.read(&l.hours, strings.Split(fields[2], ",")),
		dayField.read(&l.days, days),
		monthField.read(&l.months, strings.Split(fields[4], ",")),
		weekdayField.read(&l.weekdays, weekdays),
		yearField.read(&l.years, strings.Split(fields[6], ",")),
	)
	l.weekdays[time.Sunday] = l.weekdays[time.Sunday] || l.weekdays[7]
	l.weekdays[7] = false
	l.periodic = strings.HasPrefix(fields[1], "*") || strings.HasPrefix(fields[2], "*") || l.hours == span(0, 23)
	return err
}

// read adds each item's values to a set.
func (f field) read(into *set, items []string) error {
	for _, item := range items {
		values, err := f.item(item)
		if err != nil {
			return fmt.Errorf("%s %.20q: %w", f.name, item, err)
		}
		into.add(values)
	}
	return nil
}

// item reads *, a value or a range, each of which may have a step.
func (f field) item(text string) (r client.ScheduleRange, err error) {
	bounds, step, stepped := strings.Cut(text, "/")
	r = client.ScheduleRange{Start: f.first, End: f.last, Step: 1}
	if stepped {
		count := f.last - f.first + 1
		r.Step, err = strconv.Atoi(step)
		if err != nil || r.Step < 1 || r.Step > count {
			return r, fmt.Errorf("want a step from 1 to %d: for a longer one, give an interval as every instead", count)
		}
	}
	if bounds == "*" {
		return r, nil
	}
	start, end, ranged := strings.Cut(bounds, "-")
	r.Start, err = f.value(start)
	if err != nil {
		return r, err
	}
	switch {
	case ranged:
		r.End, err = f.value(end)
	case !stepped:
		r.End = r.Start
	}
	if f.name == weekdayField.name && r.End == 0 && r.Start > 0 {
		r.End = 7 // Sunday also ends the week, as in sat-sun.
	}
	if err == nil && r.End < r.Start {
		err = fmt.Errorf("a range cannot wrap around: list its values, as %q", f.unwrap(r))
	}
	return r, err
}

// unwrap lists the values of a range that runs past the field's last value, and on from its first.
func (f field) unwrap(r client.ScheduleRange) string {
	count := cmp.Or(len(f.names), f.last-f.first+1)
	var values []string
	for value := r.Start; value <= r.End+count; value += r.Step {
		values = append(values, strconv.Itoa(f.first+(value-f.first)%count))
	}
	return strings.Join(values, ",")
}

// value reads a number, or as much of a name as tells it from the others.
func (f field) value(text string) (int, error) {
	named := func(name string) bool { return strings.HasPrefix(name, strings.ToLower(text)) }
	if i := slices.IndexFunc(f.names, named); i >= 0 && len(text) > 1 && !slices.ContainsFunc(f.names[i+1:], named) {
		return f.first + i, nil
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if value := int(number); err == nil && value >= f.first && value <= f.last {
		return value, nil
	}
	return 0, fmt.Errorf("want a number from %d to %d: %s", f.first, f.last, Advice)
}

// splitRules divides a field's items into those that parse knows as rules, and the rest.
func splitRules(text string, parse func(item string) dateRule) (rest []string, rules []dateRule) {
	for item := range strings.SplitSeq(text, ",") {
		if rule := parse(strings.ToLower(item)); rule != nil {
			rules = append(rules, rule)
		} else {
			rest = append(rest, item)
		}
	}
	return rest, rules
}

// dayRule reads L, LW or an item such as 15W, or returns nil.
func dayRule(item string) dateRule {
	switch item {
	case "l":
		return func(date time.Time) bool { return date.Day() == lastDay(date) }
	case "lw":
		return func(date time.Time) bool { return isWorkdayNearest(date, lastDay(date)) }
	}
	number, nearest := strings.CutSuffix(item, "w")
	day, err := dayField.value(number)
	if !nearest || err != nil {
		return nil
	}
	return func(date time.Time) bool { return isWorkdayNearest(date, day) }
}

// weekdayRule reads an item such as mon#2 or 5L, or returns nil.
func weekdayRule(item string) dateRule {
	name, last := strings.CutSuffix(item, "l")
	var nth int
	if !last {
		var number string
		name, number, _ = strings.Cut(item, "#")
		nth, _ = strconv.Atoi(number) // No number is 0.
	}
	weekday, err := weekdayField.value(name)
	if err != nil || !last && (nth < 1 || nth > 5) {
		return nil
	}
	return func(date time.Time) bool {
		return int(date.Weekday()) == weekday%7 && (last && date.Day()+7 > lastDay(date) || (date.Day()+6)/7 == nth)
	}
}

func lastDay(date time.Time) int {
	return time.Date(date.Year(), date.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
}

// isWorkdayNearest reports whether, of its month's Mondays to Fridays, date is the nearest to day.
func isWorkdayNearest(date time.Time, day int) bool {
	ahead, last := day-date.Day(), lastDay(date)
	switch weekday := date.Weekday(); {
	case weekday == time.Saturday || weekday == time.Sunday || day > last:
		return false
	case weekday == time.Friday && ahead > 0:
		return ahead == 1 || ahead == 2 && day == last
	case weekday == time.Monday && ahead < 0:
		return ahead == -1 || ahead == -2 && day == 1
	}
	return ahead == 0
}

// hasDate reports whether the line names the date of a reading of the clock: see [clockChange].
func (l *Line) hasDate(clock time.Time) bool {
	holds := func(rule dateRule) bool { return rule(clock) }
	year, month, day := clock.Date()
	return l.years[min(year, lastYear)%century] && l.months[month] &&
		(l.days[day] || slices.ContainsFunc(l.dayRules, holds)) &&
		(l.weekdays[clock.Weekday()] || slices.ContainsFunc(l.weekdayRules, holds))
}

func (l *Line) hasMinute(clock time.Time) bool {
	return l.minutes[clock.Minute()] && l.hours[clock.Hour()] && l.hasDate(clock)
}
