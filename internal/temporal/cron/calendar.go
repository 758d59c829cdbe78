package cron

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
)

const (
	// Temporal's calendars know the years from century to lastYear.
	century, lastYear = 2000, 2100
	// firstYear is how far back a backfill can go. Zones' older rules would only add calendars.
	firstYear = 2020

	oneDay = 24 * time.Hour
)

// set holds the values of one field. A year counts from century.
type set [lastYear - century + 1]bool

func span(first, last int) (s set) {
	s.add(client.ScheduleRange{Start: first, End: last})
	return s
}

func (s *set) add(ranges ...client.ScheduleRange) {
	for _, r := range ranges {
		for value := r.Start; value <= max(r.Start, r.End); value += max(r.Step, 1) {
			s[value%century] = true
		}
	}
}

// ranges returns the values plus base, in few ranges.
func (s *set) ranges(base int) (ranges []client.ScheduleRange) {
	var values []int
	for value, has := range s {
		if has {
			values = append(values, base+value)
		}
	}
	for len(values) > 0 {
		r, n := client.ScheduleRange{Start: values[0], End: values[0], Step: 1}, 1
		if len(values) > 2 && values[2]-values[1] == values[1]-values[0] {
			r.Step = values[1] - values[0]
		}
		for ; n < len(values) && values[n] == r.End+r.Step; n++ {
			r.End = values[n]
		}
		ranges = append(ranges, r)
		values = values[n:]
	}
	return ranges
}

// calendar matches the times that have a value of each of its sets, as one of Temporal's does.
type calendar struct {
	seconds, minutes, hours, days, months, weekdays, years set
}

func readCalendar(spec client.ScheduleCalendarSpec) (c calendar) {
	c.seconds.add(spec.Second...)
	c.minutes.add(spec.Minute...)
	c.hours.add(spec.Hour...)
	c.days.add(spec.DayOfMonth...)
	c.months.add(spec.Month...)
	c.weekdays.add(spec.DayOfWeek...)
	c.years.add(spec.Year...)
	if len(spec.Year) == 0 {
		c.years = span(century, lastYear)
	}
	return c
}

func (c *calendar) spec(comment string) client.ScheduleCalendarSpec {
	spec := client.ScheduleCalendarSpec{
		Second: c.seconds.ranges(0), Minute: c.minutes.ranges(0), Hour: c.hours.ranges(0),
		DayOfMonth: c.days.ranges(0), Month: c.months.ranges(0), DayOfWeek: c.weekdays.ranges(0), Comment: comment,
	}
	if c.years != span(firstYear, lastYear) {
		spec.Year = c.years.ranges(century)
	}
	return spec
}

// Spec returns the calendars of a schedule's lines, and the zone that Temporal is to read them in.
func Spec(lines []Line, zone *time.Location) client.ScheduleSpec {
	spec, changes := client.ScheduleSpec{TimeZoneName: "UTC"}, clockChanges(zone)
	if !slices.ContainsFunc(lines, func(l Line) bool { return slices.ContainsFunc(changes[1:], l.isNear) }) {
		// Temporal can follow the clock itself, so the calendars hold its readings, with no offset.
		spec.TimeZoneName = zone.String()
		changes = []clockChange{{}}
	}
	for _, line := range lines {
		for _, c := range line.calendars(changes) {
			spec.Calendars = append(spec.Calendars, c.spec(fmt.Sprintf("%.120s in %.60s", line.text, zone)))
		}
	}
	slices.SortFunc(spec.Calendars, func(a, b client.ScheduleCalendarSpec) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return spec
}

// IsTemporalsReading reports whether spec is what Temporal makes of the lines' text, and means what that does here.
// The first release handed Temporal the text itself, and its schedules are still stored.
func IsTemporalsReading(spec client.ScheduleSpec, lines []Line) bool {
	return len(lines) == 1 && len(spec.Calendars) == 1 && len(spec.Skip) == 0 && readCalendar(spec.Calendars[0]) == lines[0].calendar
}

// everyDay yields each midnight in UTC from firstYear to lastYear.
func everyDay(yield func(time.Time) bool) {
	day := time.Date(firstYear, time.January, 1, 0, 0, 0, 0, time.UTC)
	for day.Year() <= lastYear && yield(day) {
		day = day.Add(oneDay)
	}
}

// clockChange is an instant at which a zone's offset from UTC changes. An instant plus the offset is
// a reading of the zone's clock, held in a time whose location is UTC.
type clockChange struct {
	at            time.Time
	before, after time.Duration
}

// clockChanges lists a zone's changes. The first is at the zero time, and gives the offset that the zone had at first.
func clockChanges(zone *time.Location) (changes []clockChange) {
	offset := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	for day := range everyDay {
		before, after := offset(day), offset(day.Add(oneDay))
		if changes == nil {
			changes = []clockChange{{after: before}}
		}
		if before != after {
			minutes := sort.Search(24*60, func(n int) bool { return offset(day.Add(time.Duration(n)*time.Minute)) == after })
			changes = append(changes, clockChange{day.Add(time.Duration(minutes) * time.Minute), before, after})
		}
	}
	return changes
}

// isNear reports whether the change could upset Temporal's reading of the line. Besides the hours that
// are skipped or repeated, Temporal can fire twice in the hour before those, and it takes a day that
// has no midnight for another weekday.
func (l *Line) isNear(change clockChange) bool {
	from, to := change.at.Add(min(change.before, change.after)), change.at.Add(max(change.before, change.after))
	for clock := from.Truncate(time.Hour).Add(-time.Hour); clock.Before(to); clock = clock.Add(time.Hour) {
		if l.hours[clock.Hour()] {
			return true
		}
	}
	return from.Hour() == 23 || from.Hour() == 0
}

// fires reports whether classic cron would fire the line in a minute. The change is the one nearest to that minute.
func (l *Line) fires(minute time.Time, change clockChange) bool {
	if minute.Before(change.at) {
		return l.hasMinute(minute.Add(change.before))
	}
	clock, reached := minute.Add(change.after), change.at.Add(change.before)
	switch {
	case l.periodic:
	case clock.Before(reached): // The clock has shown this before.
		return false
	case minute.Equal(change.at):
		for skipped := reached; skipped.Before(clock); skipped = skipped.Add(time.Minute) {
			if l.hasMinute(skipped) {
				return true
			}
		}
	}
	return l.hasMinute(clock)
}

// timesOfDay is each of some minutes in each of some hours.
type timesOfDay struct{ hours, minutes set }

// timesOn returns the times at which the line fires on one day of UTC.
func (l *Line) timesOn(day time.Time, change clockChange) (times []timesOfDay) {
	for hour := range 24 {
		var minutes set
		for minute := range 60 {
			minutes[minute] = l.fires(day.Add(time.Duration(hour*60+minute)*time.Minute), change)
		}
		if i := slices.IndexFunc(times, func(t timesOfDay) bool { return t.minutes == minutes }); i >= 0 {
			times[i].hours[hour] = true
		} else if minutes != (set{}) {
			times = append(times, timesOfDay{span(hour, hour), minutes})
		}
	}
	return times
}

// firings yields each day of UTC with the times at which the line fires on it.
func (l *Line) firings(changes []clockChange) iter.Seq2[time.Time, []timesOfDay] {
	// Away from a change, the times follow from the offset, and from the two dates that the day overlaps.
	type kind struct {
		offset        time.Duration
		first, second bool
	}
	return func(yield func(time.Time, []timesOfDay) bool) {
		known := map[kind][]timesOfDay{}
		for day := range everyDay {
			for len(changes) > 1 && changes[1].at.Before(day.Add(oneDay)) {
				changes = changes[1:]
			}
			change := changes[0]
			clock := day.Add(change.after)
			today := kind{change.after, l.hasDate(clock), l.hasDate(clock.Add(oneDay))}
			times, ok := known[today]
			if day.Before(change.at.Add(oneDay)) {
				times = l.timesOn(day, change)
			} else if !ok {
				times = l.timesOn(day, change)
				known[today] = times
			}
			if !yield(day, times) {
				return
			}
		}
	}
}

// calendars returns calendars that together match the line's firings, when they are read in UTC.
func (l *Line) calendars(changes []clockChange) (calendars []calendar) {
	dates := map[timesOfDay][]time.Time{}
	for day, times := range l.firings(changes) {
		for _, t := range times {
			dates[t] = append(dates[t], day)
		}
	}
	for times, days := range dates {
		for _, c := range coverDates(days) {
			c.seconds, c.minutes, c.hours = l.seconds, times.minutes, times.hours
			calendars = append(calendars, c)
		}
	}
	return calendars
}

// coverDates returns a few calendars that together match the sorted dates, and no others. It starts from
// the narrowest one that matches them all, and takes from each month the days that are too many. The
// months that are left with the same days in the same years share a calendar.
func coverDates(dates []time.Time) (calendars []calendar) {
	var all calendar
	for _, date := range dates {
		all.days[date.Day()], all.weekdays[date.Weekday()] = true, true
		all.months[date.Month()], all.years[date.Year()%century] = true, true
	}

	type monthDays struct {
		month time.Month
		days  set
	}
	years := map[monthDays]set{}
	for first := range everyDay {
		year, month, day := first.Date()
		if day > 1 || !all.years[year%century] || !all.months[month] {
			continue
		}
		left, needed := monthDays{month, all.days}, false
		for date := first; date.Month() == month; date = date.Add(oneDay) {
			if len(dates) > 0 && dates[0].Equal(date) {
				dates = dates[1:]
				needed = true
			} else if all.weekdays[date.Weekday()] {
				left.days[date.Day()] = false
			}
		}
		if needed || left.days == all.days { // A month with no Friday the 13th need not be left out.
			with := years[left]
			with[year%century] = true
			years[left] = with
		}
	}

	for left, years := range years {
		i := slices.IndexFunc(calendars, func(c calendar) bool { return c.days == left.days && c.years == years })
		if i < 0 {
			i = len(calendars)
			calendars = append(calendars, calendar{days: left.days, weekdays: all.weekdays, years: years})
		}
		calendars[i].months[left.month] = true
	}
	return calendars
}
