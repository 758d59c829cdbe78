package calculator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/tools/calculator"
)

func ExampleEvaluate() {
	fmt.Println(calculator.Evaluate("round(70 / 1.75 ** 2, 1)"))
	fmt.Println(calculator.Evaluate("2 ^ 3"))
	// Output:
	// 22.9 <nil>
	//  invalid syntax at '^': write ** for a power
}

func TestValuesArePythons(t *testing.T) {
	for expression, want := range map[string]string{
		"70 * 7.5":                 "525",
		" +.5 +\n1_000 ":           "1000.5",
		"1/3":                      "0.333333",
		"1e22":                     "10000000000000000000000",
		"1e4000":                   "inf",
		"1e4000 - 1e4000":          "nan",
		"2**100":                   "1267650600228229401496703205376",
		"-2**2":                    "-4",
		"2**-1":                    "0.5",
		"2**3**2":                  "512",
		"(-1)**(10**100+1)":        "-1",
		"(-2.0)**3":                "-8",
		"0**0":                     "1",
		"0.5**1e300":               "0",
		"10.0**22":                 "10000000000000000000000",
		"1.1**300":                 "2617010996188.399907",
		"-7 // 2":                  "-4",
		"7 % -2":                   "-1",
		"1 // 0.1":                 "9",
		"-7.5 % 2":                 "0.5",
		"10**400 / 10**399":        "10",
		"round(2.5) + round(3.5)":  "6",
		"round(2.675, 2)":          "2.67",
		"round(0.125, ndigits=2)":  "0.12",
		"round(250, -2)":           "200",
		"round(-350.0, -2)":        "-400",
		"max([1, 2.5]) + min([3])": "5.5",
		"max(2.0**53, 2**53 + 1,)": "9007199254740993",
		"10**4299":                 "1" + strings.Repeat("0", 4299),

		strings.Repeat("(", 100) + "1" + strings.Repeat(")", 100): "1",
		strings.Repeat("1+", 4999) + "11":                         "5010",
	} {
		got, err := calculator.Evaluate(expression)
		assert.NoError(t, err, expression)
		assert.Equal(t, want, got, expression)
	}
}

func TestSmallAndLargeValuesKeepTheirDigits(t *testing.T) {
	for expression, want := range map[string]string{
		"1/3000000":            "3.33333e-07",
		"-1e-9":                "-1e-09",
		"1/700000":             "0.00000142857",
		"1/30000":              "0.0000333333",
		"0.00005":              "0.00005",
		"1/3000":               "0.000333",
		"2 ** -30.5":           "6.58545e-10",
		"1e-200 * 1e-200":      "1e-400",
		"1 / 10**400":          "1e-400",
		"100.1 - 100 - 0.1":    "0",
		"abs(0.3 - 0.1 - 0.2)": "0",
		"1.1 ** 2 - 1.21":      "0",
		"0.9 % 0.3":            "0",
		"-0.0":                 "0",
		"1e20 + 1 - 1e20":      "1",
		"12345678901.23 * 3":   "37037036703.69",
		"6.022e23 * 2":         "1204400000000000000000000",
		"(10**20 + 1) / 2":     "50000000000000000000.5",
		"1e308 * 10":           "1" + strings.Repeat("0", 309),
		"2 ** 100.5":           "1.7927286711931566e+30",
	} {
		got, err := calculator.Evaluate(expression)
		assert.NoError(t, err, expression)
		assert.Equal(t, want, got, expression)
	}
}

func TestRefusalSaysWhy(t *testing.T) {
	for expression, want := range map[string]string{
		"":                        "empty",
		"1/0":                     "division by zero",
		"1 % 0.0":                 "division by zero",
		"0**-1":                   "cannot be raised to a negative power",
		"(-8)**0.5":               "complex",
		"2j":                      "complex",
		"10.0**400":               "out of range",
		"10**400 * 1.0":           "int too large to convert to float",
		"10**400 / 1":             "too large for a float",
		"round(1e400)":            "infinity",
		"round(1.5, 1.0)":         "cannot be interpreted as an integer",
		"abs(1, 2)":               "exactly one argument",
		"max(1)":                  "at least 2",
		"abs":                     "with brackets",
		"1/0 ^ 2":                 "write ** for a power",
		"1,000 + 1":               "without commas",
		"2(3)":                    "write * to multiply",
		"(1 + 2":                  "close each bracket",
		"007":                     "write 7",
		"0x":                      "invalid number",
		"sqrt(4)":                 "name 'sqrt' is not defined: write x ** 0.5",
		"__import__('os')":        "name '__import__' is not defined",
		"'a' * 3":                 "invalid syntax",
		"1 < 2":                   "invalid syntax",
		"9**9**9":                 "limit of 4300 digits",
		"10**4300":                "limit of 4300 digits",
		"round(1, -10**9)":        "give -4300 to 4300",
		strings.Repeat("9", 4301): "limit of 4300 digits",

		strings.Repeat("9**999*", 1000) + "1": "limit of 4300 digits",
		strings.Repeat("(", 101) + "1":        "limit of 100 levels",
		strings.Repeat("-", 101) + "1":        "limit of 100 levels",
		strings.Repeat("1**", 101) + "1":      "limit of 100 levels",
		strings.Repeat("1+", 5000) + "1":      "limit of 10000",
	} {
		_, err := calculator.Evaluate(expression)
		assert.ErrorContains(t, err, want, expression)
	}
}
