package starter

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
	maxCronBytes = 1 << 10
	maxCronLines = 10
	cronMend     = `write minute, hour, day, month and weekday, such as "30 9 * * mon-fri"`
)

var cronWords = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

// cronField describes the values that one field of a cron line can have.
type cronField struct {
	name        string
	first, last int
	// names are those of the values from first on.
	names []string
}

var (
	secondField  = cronField{name: "second", last: 59}
	minuteField  = cronField{name: "minute", last: 59}
	hourField    = cronField{name: "hour", last: 23}
	dayField     = cronField{name: "day", first: 1, last: 31}
	monthField   = cronField{name: "month", first: 1, last: 12, names: strings.Fields("january february march april may june july august september october november december")}
	weekdayField = cronField{name: "weekday", last: 7, names: strings.Fields("sunday monday tuesday wednesday thursday friday saturday")}
	yearField    = cronField{name: "year", first: century, last: lastYear}
)

// cronLine is one line of a schedule's Cron.
type cronLine struct {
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

// parseCron reads lines that are separated by semicolons, and may be followed by a comment.
func parseCron(text string) ([]cronLine, error) {
	if len(text) > maxCronBytes {
		return nil, fmt.Errorf("want at most %d bytes", maxCronBytes)
	}
	if strings.Contains(strings.TrimSpace(text), "\n") {
		return nil, fmt.Errorf("got %.60q: put a semicolon between lines", text)
	}
	uncommented, _, _ := strings.Cut(strings.Join(strings.Fields(text), " "), " #")
	parts := strings.Split(uncommented, ";")
	if len(parts) > maxCronLines {
		return nil, fmt.Errorf("got %d lines, want at most %d: add a second schedule", len(parts), maxCronLines)
	}
	var lines []cronLine
	for _, part := range parts {
		line, err := parseCronLine(strings.TrimSpace(part))
		if err != nil {
			return nil, fmt.Errorf("got %.60q: %w", text, err)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func parseCronLine(text string) (cronLine, error) {
	line := cronLine{text: text}
	written := strings.Fields(cmp.Or(cronWords[text], text))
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
		return line, errors.New(cronMend)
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
	with := func(i int, field string) string {
		return strings.Join(slices.Replace(slices.Clone(fields), i, i+1, field), " ")
	}
	either, both := ", as classic cron would", ""
	if strings.HasPrefix(fields[day], "*") || strings.HasPrefix(fields[weekday], "*") {
		either, both = both, either
	}
	return fmt.Errorf("it has a day and a weekday: write %q for the dates that match either%s, or %q for those that match both%s",
		with(weekday, "*")+"; "+with(day, "*"), either, with(weekday, "+"+fields[weekday]), both)
}

// read fills the line from all seven fields.
func (l *cronLine) read(fields []string) error {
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
func (f cronField) read(into *set, items []string) error {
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
func (f cronField) item(text string) (r client.ScheduleRange, err error) {
	bounds, step, stepped := strings.Cut(text, "/")
	r = client.ScheduleRange{Start: f.first, End: f.last, Step: 1}
	if stepped {
		count := f.last - f.first + 1
		if r.Step, err = strconv.Atoi(step); err != nil || r.Step < 1 || r.Step > count {
			return r, fmt.Errorf("want a step from 1 to %d: for a longer one, give an interval as every instead", count)
		}
	}
	if bounds == "*" {
		return r, nil
	}
	start, end, ranged := strings.Cut(bounds, "-")
	if r.Start, err = f.value(start); err != nil {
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
func (f cronField) unwrap(r client.ScheduleRange) string {
	count := cmp.Or(len(f.names), f.last-f.first+1)
	var values []string
	for value := r.Start; value <= r.End+count; value += r.Step {
		values = append(values, strconv.Itoa(f.first+(value-f.first)%count))
	}
	return strings.Join(values, ",")
}

// value reads a number, or as much of a name as tells it from the others.
func (f cronField) value(text string) (int, error) {
	named := func(name string) bool { return strings.HasPrefix(name, strings.ToLower(text)) }
	if i := slices.IndexFunc(f.names, named); i >= 0 && len(text) > 1 && !slices.ContainsFunc(f.names[i+1:], named) {
		return f.first + i, nil
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if value := int(number); err == nil && value >= f.first && value <= f.last {
		return value, nil
	}
	return 0, fmt.Errorf("want a number from %d to %d: %s", f.first, f.last, cronMend)
}

// splitRules parts a field's items into those that parse knows as rules, and the rest.
func splitRules(field string, parse func(item string) dateRule) (rest []string, rules []dateRule) {
	for item := range strings.SplitSeq(field, ",") {
		if rule := parse(strings.ToLower(item)); rule != nil {
			rules = append(rules, rule)
		} else {
			rest = append(rest, item)
		}
	}
	return rest, rules
}

// dayRule reads L, LW or the like of 15W, or returns nil.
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

// weekdayRule reads the like of mon#2 or 5L, or returns nil.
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

// hasDate and hasMinute take a reading of the clock: see [clockChange].
func (l *cronLine) hasDate(clock time.Time) bool {
	holds := func(rule dateRule) bool { return rule(clock) }
	year, month, day := clock.Date()
	return l.years[min(year, lastYear)%century] && l.months[month] &&
		(l.days[day] || slices.ContainsFunc(l.dayRules, holds)) &&
		(l.weekdays[clock.Weekday()] || slices.ContainsFunc(l.weekdayRules, holds))
}

func (l *cronLine) hasMinute(clock time.Time) bool {
	return l.minutes[clock.Minute()] && l.hours[clock.Hour()] && l.hasDate(clock)
}
