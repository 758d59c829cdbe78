package schema

import (
	"errors"
	"regexp"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	day   = `\d{4}-\d\d-\d\d`
	clock = `([01]\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)?([Zz]|[+-]([01]\d|2[0-3]):?[0-5]\d)?`
	count = `\d+([.,]\d+)?`
)

// formats replace the validator's own where Pydantic, which most schemas come from, differs from the
// RFCs. Above all, its times need no zone.
var formats = []*jsonschema.Format{
	format("date", day, "write it as 2024-05-31"),
	format("date-time", day+`([Tt _]`+clock+`)?`, "write it as 2024-05-31T14:30:00"),
	format("time", clock, "write it as 14:30:00"),
	format("duration", `[+-]?P((`+count+`[YMWD])+|(`+count+`[YMWD])*T(`+count+`[HMS])+)`, "write it as P1DT2H30M"),
	format("uuid", `(?i)[\da-f]{32}|(urn:uuid:)?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}`, "write it as 8-4-4-4-12 hex digits"),
	format("email", `[^\s@<>(),;:".]+(\.[^\s@<>(),;:".]+)*@[\pL\pM\pN-]+(\.[\pL\pM\pN-]+)+`, "write it as name@example.com"),
}

func format(name, pattern, mend string) *jsonschema.Format {
	whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
	dated := name == "date" || name == "date-time"
	return &jsonschema.Format{Name: name, Validate: func(value any) error {
		text, ok := value.(string)
		if !ok {
			return nil
		}
		if !whole.MatchString(text) {
			return errors.New(mend)
		}
		if dated {
			if date, err := time.Parse(time.DateOnly, text[:len(time.DateOnly)]); err != nil || date.Year() == 0 {
				return errors.New("there is no such day")
			}
		}
		return nil
	}}
}
