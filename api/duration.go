package api

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time that reads from JSON as "30s", "2d" or a number of seconds.
type Duration time.Duration

var errDuration = errors.New(`want a duration such as "30s", "5m" or "2d", or a number of seconds`)

// ParseDuration reads what [time.ParseDuration] reads, a number of days such as "1.5d", or a bare
// number of seconds.
func ParseDuration(s string) (Duration, error) {
	s = strings.ToLower(strings.TrimSpace(s))
	if d, err := time.ParseDuration(s); err == nil {
		return Duration(d), nil
	}
	unit := time.Second
	if days, ok := strings.CutSuffix(s, "d"); ok {
		s = days
		unit = 24 * time.Hour
	}
	n, err := strconv.ParseFloat(s, 64)
	nanos := math.Round(n * float64(unit))
	if err != nil || math.IsNaN(nanos) || math.Abs(nanos) >= math.MaxInt64 {
		return 0, errDuration
	}
	return Duration(nanos), nil
}

// String writes d as [time.Duration] does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON writes d as a string.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON reads a string or a number of seconds. It leaves d as it is for null.
func (d *Duration) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if strings.HasPrefix(text, `"`) {
		if err := json.Unmarshal(data, &text); err != nil {
			return errDuration
		}
	}
	parsed, err := ParseDuration(text)
	if err != nil {
		return err
	}
	*d = parsed
	return nil
}
