package chain

import (
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/text/placeholder"
	"github.com/dormouse/dormouse/store"
)

// columnUse is how the rows of a batch meet its prompts.
type columnUse struct {
	// required and optional are the prompts' placeholders, and filled those that some row has a value for.
	required, optional []string
	filled             map[string]bool
	// columns are those of the first row that has any.
	columns api.Vars
	rows    int
	// unreadable is the error of the first row that could not be read.
	unreadable string
}

// checkColumns refuses a batch whose rows cannot fill its prompts. It also notes in the batch which optional
// placeholders are columns, so that a row which lacks one of those can fail alone.
func checkColumns(batch *store.Run, rows iter.Seq2[staging.RowInput, error], missing missingVars, resumed bool) error {
	use := columnUse{filled: map[string]bool{}}
	for _, task := range batch.Chain.Tasks {
		use.required = append(use.required, placeholders(task.Template, placeholder.Required)...)
		use.optional = append(use.optional, placeholders(task.Template, placeholder.Optional)...)
	}
	isFilled := func(name string) bool { return use.filled[name] }
	for row, err := range rows {
		if err != nil {
			return err
		}
		use.add(row)
		maps.DeleteFunc(missing, func(name, _ string) bool { return use.filled[name] })
		batch.Columns = slices.DeleteFunc(slices.Clone(use.optional), func(name string) bool { return !isFilled(name) })
		if len(missing) == 0 && len(use.filled) > 0 && len(batch.Columns) == len(use.optional) {
			return nil
		}
	}
	switch {
	case use.rows == 0:
		return invalid("rows", "the worker's store has none for this id: give rows, or give the client and the worker the same --store")
	case use.unreadable != "" && use.columns == nil && len(missing)+len(use.optional) > 0:
		return invalid("rows", "no row can be read: %s", use.unreadable)
	case use.unreadable != "" && len(missing) > 0:
		return invalid("rows", "no row that can be read has {%s}, and the first that cannot is %s", slices.Sorted(maps.Keys(missing))[0], use.unreadable)
	case len(missing) > 0:
		return missing.err(mergeVars(batch.Vars, use.columns))
	case resumed:
		return nil
	}
	return use.check(batch.Vars)
}

func (u *columnUse) add(row staging.RowInput) {
	u.rows++
	if u.unreadable == "" {
		u.unreadable = row.Unreadable
	}
	if u.columns == nil && len(row.Vars) > 0 {
		u.columns = row.Vars
	}
	for _, name := range slices.Concat(u.required, u.optional) {
		if _, ok := variable(row.Vars, name); ok {
			u.filled[name] = true
		}
	}
}

// check refuses prompts that would be sent, but not as their author meant. Rows with no columns are a
// way to run one prompt many times.
func (u *columnUse) check(shared api.Vars) error {
	if u.columns == nil {
		return nil
	}
	names := slices.Sorted(maps.Keys(u.columns))
	if len(u.filled) == 0 {
		return invalid("rows", "the prompts use no column, so every row would send the same: write one of %.300s in single braces, such as {%.60s}",
			strings.Join(names, ", "), names[0])
	}
	for _, name := range u.optional {
		if _, given := variable(shared, name); !given && !u.filled[name] && u.isMeantAsColumn(name) {
			return invalid("vars", "missing variable: there is no column for {%.60s} (there is only %.300s): correct the name, or write { %.60[1]s } to send it as text",
				name, strings.Join(names, ", "))
		}
	}
	return nil
}

var plainWords = regexp.MustCompile(`^[\pL\pM\pN]+([ -][\pL\pM\pN]+)+$`)

// isMeantAsColumn tells {Frist Name} from {your answer}: it shares a word with a column of several, or
// the prompts name another column in this way, with or without a capital alike.
func (u *columnUse) isMeantAsColumn(name string) bool {
	if !plainWords.MatchString(name) {
		return false
	}
	own := strings.Split(foldName(name), "_")
	for column := range u.columns {
		words := strings.Split(foldName(column), "_")
		if len(words) == len(own) && slices.ContainsFunc(words, func(word string) bool { return slices.Contains(own, word) }) {
			return true
		}
	}
	return slices.ContainsFunc(u.optional, func(other string) bool { return u.filled[other] && isCapitalised(other) == isCapitalised(name) })
}

func isCapitalised(name string) bool { return strings.IndexFunc(name, unicode.IsUpper) == 0 }
