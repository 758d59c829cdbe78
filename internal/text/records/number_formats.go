package records

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// plainFormats replaces the workbook's number formats, in memory, with ones that read the same in every
// country and round nothing: 03-04-24 becomes 2024-03-04, and $1,235 becomes 1234.5.
func plainFormats(file *excelize.File) error {
	if file.Styles == nil || file.Styles.CellXfs == nil {
		return nil
	}
	ids := map[string]*int{"": new(-1)} // A format that does not exist leaves a number as it is.
	codes := make([]string, len(file.Styles.CellXfs.Xf))
	for i := range codes {
		style, err := file.GetStyle(i)
		if err != nil {
			return err
		}
		codes[i] = plainFormat(style)
	}
	for _, code := range codes {
		if ids[code] != nil {
			continue
		}
		added, err := file.NewStyle(&excelize.Style{CustomNumFmt: &code})
		if err != nil {
			return err
		}
		ids[code] = file.Styles.CellXfs.Xf[added].NumFmtID
	}
	for i, code := range codes {
		file.Styles.CellXfs.Xf[i].NumFmtID = ids[code]
	}
	return nil
}

const (
	dateFormat = "yyyy-mm-dd"
	timeFormat = "hh:mm:ss"

	// Excelize pads percentages, and misreads durations in a workbook that counts from 1904. So their
	// formats only mark them for [plainValue], with characters for private use.
	percentMark   = "\ue000"
	elapsedMark   = "\ue001"
	percentFormat = `0"` + percentMark + `"`
	elapsedFormat = `0"` + elapsedMark + `"`
)

var (
	// decoration is what a format code has beside its placeholders: text, spacing, a colour, a locale.
	decoration = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm`)
	elapsed    = regexp.MustCompile(`\[(h+|m+|s+)\]`)
	// zeroPadded is the format of a postal code, a telephone number or an id, whose zeros belong to it.
	zeroPadded = regexp.MustCompile(`^00[0 \\-]*$`)
)

// plainFormat returns the code to read a style's numbers with, or "" for none.
func plainFormat(style *excelize.Style) string {
	if style.CustomNumFmt == nil {
		return builtInFormat(style.NumFmt)
	}
	code := strings.ToLower(*style.CustomNumFmt)
	placeholders := decoration.ReplaceAllString(code, "")
	hasDate, hasTime := strings.ContainsAny(placeholders, "yd"), strings.ContainsAny(placeholders, "hs")
	switch {
	case elapsed.MatchString(code):
		return elapsedFormat
	case hasDate && hasTime:
		return dateFormat + " " + timeFormat
	case hasTime:
		return timeFormat
	case hasDate || strings.Contains(placeholders, "m"):
		return dateFormat
	case strings.Contains(placeholders, "%"):
		return percentFormat
	case zeroPadded.MatchString(code):
		return code
	}
	return ""
}

// builtInFormat is [plainFormat] for a format that a file names only by its number in ECMA-376.
func builtInFormat(id int) string {
	within := func(low, high int) bool { return low <= id && id <= high }
	switch {
	case within(9, 10):
		return percentFormat
	case id == 22:
		return dateFormat + " " + timeFormat
	case id == 46:
		return elapsedFormat
	case within(18, 21), within(32, 35), within(45, 47):
		return timeFormat
	case within(14, 17), within(27, 36), within(50, 58):
		return dateFormat
	}
	return ""
}

// plainValue finishes what [plainFormats] began, from a cell as excelize shows it and as it is stored.
func plainValue(shown, stored string) string {
	number, err := strconv.ParseFloat(stored, 64)
	if err != nil || shown == stored {
		return shown
	}
	switch {
	case strings.HasSuffix(shown, percentMark):
		return decimal(100*number) + "%"
	case strings.HasSuffix(shown, elapsedMark):
		sign := ""
		if number < 0 {
			sign = "-"
		}
		seconds := int64(math.Round(math.Abs(number) * 24 * 60 * 60))
		return fmt.Sprintf("%s%d:%02d:%02d", sign, seconds/3600, seconds/60%60, seconds%60)
	case !strings.Contains(shown, "E+") && !strings.Contains(shown, "E-"):
		return shown
	case !strings.ContainsAny(stored, ".eE"): // A long whole number may be an id.
		return stored
	}
	return decimal(number)
}

// decimal writes a number with no exponent, to the 15 digits that a spreadsheet counts on.
func decimal(number float64) string {
	if math.Abs(number) < 1e15 {
		number, _ = strconv.ParseFloat(strconv.FormatFloat(number, 'e', 14, 64), 64)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}
