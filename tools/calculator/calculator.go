// Package calculator evaluates arithmetic as Python does, for a model to use as a tool.
//
// It knows numbers, + - * / // % **, signs, brackets, abs, round, min and max. It runs no code and
// reads nothing, and its limits keep every expression quick.
package calculator

import (
	"errors"
	"fmt"
	"strings"
)

const (
	maxBytes = 10_000
	// maxDepth counts brackets, signs and powers.
	maxDepth = 100
	// maxDigits bounds every integer, on the way as well as at the end. Python prints no more.
	maxDigits = 4300
)

// Evaluate returns the value of an expression. An integer is printed whole, and a float to 6
// decimals without its trailing zeros, or to 6 digits if it is below 0.0001. An error is written for
// the model to read and act on.
//
// An expression may have 10,000 bytes, 100 levels of nesting and integers of 4,300 digits.
func Evaluate(expression string) (string, error) {
	if len(expression) > maxBytes {
		return "", fmt.Errorf("the expression has %d bytes, over the limit of %d: work it out in parts", len(expression), maxBytes)
	}
	if strings.TrimSpace(expression) == "" {
		return "", errors.New("the expression is empty: give one such as 70 * 7.5")
	}
	value, err := parse(expression)
	if err != nil {
		return "", err
	}
	result, err := value()
	if err != nil {
		return "", err
	}
	return result.String(), nil
}
