package knowledge

import (
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/internal/textfile"
)

func (file source) passages(yield func(Record, error) bool) {
	text, err := textfile.ReadStrict(file.path, 64<<20)
	if err != nil {
		yield(Record{}, err)
		return
	}
	for i, paragraph := range strings.Split(string(text), "\n\n") {
		if !yield(Record{fmt.Sprintf("%s#%d", file.name, i+1), "text", file.name, paragraph}, nil) {
			return
		}
	}
}
