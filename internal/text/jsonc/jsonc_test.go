package jsonc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/text/jsonc"
)

func TestOnlyCommentsAndLastCommasGo(t *testing.T) {
	for text, want := range map[string]string{
		"[1, // it's \"one\n2,\n]":       "[1,  \n2\n]",
		"{/* a\nb */\"k\": 1, /**/}":     "{ \n\"k\": 1  }",
		`["http://a/*b*/", "\",]", 1, ]`: `["http://a/*b*/", "\",]", 1 ]`,
		`[1/**/2, NaN]`:                  `[1 2, NaN]`,
	} {
		assert.Equal(t, want, string(jsonc.Strip([]byte(text))))
	}
}
