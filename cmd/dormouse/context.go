package main

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
)

// addContextFlag declares --context, each use of which adds a key to target.
func addContextFlag(flags *pflag.FlagSet, target *api.Context) {
	flags.Var(setter{"KEY=VALUE", func(text string) error {
		values := target.Values()
		key, value, paired := strings.Cut(text, "=")
		switch _, twice := values[key]; {
		case !paired:
			return errors.New("it has no =: write it as KEY=VALUE, such as customer=ana")
		case twice:
			return fmt.Errorf("the key %.60q is given twice: keep one", key)
		case !utf8.ValidString(text):
			return errors.New("it is not valid UTF-8: convert it")
		}
		values[key] = value
		*target = api.NewContext(values)
		return target.Validate()
	}}, "context", "whom it is for, such as customer=ana; tools get that, and the model does not; repeatable")
}
