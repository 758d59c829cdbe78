package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

// Interpolated is values in which ${NAME} stands for a variable of the worker's environment.
type Interpolated map[string]string

var reference = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// Expand fills in the variables. One that is unset is empty.
func (values Interpolated) Expand() map[string]string {
	expanded := make(map[string]string, len(values))
	for key, value := range values {
		expanded[key] = expand(value)
	}
	return expanded
}

func expand(text string) string { return reference.ReplaceAllStringFunc(text, os.ExpandEnv) }

// variables names, in order, the variables that the values read.
func variables(all ...Interpolated) (names []string) {
	for _, values := range all {
		for _, value := range values {
			for _, match := range reference.FindAllStringSubmatch(value, -1) {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Unset returns those of the variables that are unset or empty.
func Unset(variables []string) []string {
	return slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return os.Getenv(name) != "" })
}

func (n node) interpolated() (Interpolated, error) {
	values := Interpolated{}
	err := n.each(func(key string, child node) (err error) {
		values[key], err = child.template()
		return err
	})
	return values, err
}

// template reads a text that may hold ${NAME}.
func (n node) template() (string, error) {
	text, err := n.text()
	if err == nil && strings.Contains(reference.ReplaceAllString(text, ""), "${") {
		return "", n.errorf("only a variable's name may follow ${: write it like ${MY_API_KEY}")
	}
	return text, err
}

func (n node) variable() (string, error) {
	name, err := n.text()
	if err == nil && !variableName.MatchString(name) {
		// It may be the key itself, so it is not shown.
		return "", n.errorf("it is not a variable's name: name the variable that holds the key, such as MY_API_KEY")
	}
	return name, err
}
