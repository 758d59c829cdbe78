package calculator

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const digits = `[0-9](?:_?[0-9])*`

var (
	// token is a number, a name, an operator or any other character.
	token = regexp.MustCompile(`0[xXoObB]\w*|(?:` + digits + `(?:\.(?:` + digits + `)?)?|\.` + digits + `)(?:[eE][-+]?` + digits + `)?` +
		`|[\pL_][\pL\w.]*|\*\*|//|[^\s\pZ]`)
	leadingZero = regexp.MustCompile(`^0[0_]*[1-9][0-9_]*$`)
)

// A term is worked out only when the whole expression has been read, so that a fault of syntax is
// reported before any other, as in Python.
type term func() (number, error)

// parser reads Python's grammar by recursive descent.
type parser struct {
	tokens []string
	depth  int
}

func parse(expression string) (term, error) {
	p := parser{tokens: token.FindAllString(expression, -1)}
	value, err := p.sum()
	if err == nil && len(p.tokens) > 0 {
		return nil, unexpected(p.peek())
	}
	return value, err
}

// peek returns the next token, or "" at the end.
func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

// accept passes the given tokens if they come next.
func (p *parser) accept(tokens ...string) bool {
	found := len(p.tokens) >= len(tokens) && slices.Equal(p.tokens[:len(tokens)], tokens)
	if found {
		p.tokens = p.tokens[len(tokens):]
	}
	return found
}

func (p *parser) sum() (term, error)     { return p.chain(p.product, "+", "-") }
func (p *parser) product() (term, error) { return p.chain(p.factor, "*", "/", "//", "%") }

// chain reads operands joined by operators that bind alike, from left to right.
func (p *parser) chain(operand func() (term, error), symbols ...string) (term, error) {
	left, err := operand()
	for err == nil {
		symbol := p.peek()
		if !slices.Contains(symbols, symbol) {
			return left, nil
		}
		p.accept(symbol)
		var right term
		right, err = operand()
		left = binary(symbol, left, right)
	}
	return nil, err
}

// factor reads signs and powers. A power binds tighter than a sign on its left, but not on its right.
func (p *parser) factor() (term, error) {
	if p.depth > maxDepth {
		return nil, fmt.Errorf("the expression is nested over the limit of %d levels: work it out in parts", maxDepth)
	}
	p.depth++
	defer func() { p.depth-- }()

	switch {
	case p.accept("+"):
		return p.factor()
	case p.accept("-"):
		operand, err := p.factor()
		return apply(negate, operand), err
	}
	base, err := p.atom()
	if err != nil || !p.accept("**") {
		return base, err
	}
	exponent, err := p.factor()
	return binary("**", base, exponent), err
}

func (p *parser) atom() (term, error) {
	text := p.peek()
	p.accept(text)
	switch {
	case text == "(":
		inner, err := p.sum()
		if err == nil && !p.accept(")") {
			return nil, unexpected(p.peek())
		}
		return inner, err
	case isNumber(text):
		value, err := parseNumber(text)
		return func() (number, error) { return value, nil }, err
	case functions[text] != nil:
		if !p.accept("(") {
			return nil, fmt.Errorf("invalid syntax: write %s(…) with brackets", text)
		}
		arguments, err := p.arguments(text)
		return apply(functions[text], arguments...), err
	}
	return nil, unexpected(text)
}

// arguments reads up to the bracket that ends a call. It also takes max([1, 2]) and round(x, ndigits=2).
func (p *parser) arguments(name string) ([]term, error) {
	if (name != "min" && name != "max") || !p.accept("[") {
		return p.list(name, ")")
	}
	items, err := p.list(name, "]")
	if err == nil && !p.accept(")") {
		return nil, unexpected(p.peek())
	}
	if len(items) == 1 {
		items = append(items, items[0]) // A list of one is allowed, where one number is not.
	}
	return items, err
}

func (p *parser) list(name, closer string) ([]term, error) {
	var items []term
	for !p.accept(closer) {
		if name == "round" && len(items) == 1 {
			p.accept("ndigits", "=")
		}
		item, err := p.sum()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
		if !p.accept(",") && p.peek() != closer {
			return nil, unexpected(p.peek())
		}
	}
	return items, nil
}

func binary(symbol string, left, right term) term {
	return apply(func(n []number) (number, error) { return operators[symbol].apply(n[0], n[1]) }, left, right)
}

func apply(f function, arguments ...term) term {
	return func() (_ number, err error) {
		values := make([]number, len(arguments))
		for i, argument := range arguments {
			values[i], err = argument()
			if err != nil {
				return number{}, err
			}
		}
		return f(values)
	}
}

func isNumber(text string) bool {
	text = strings.TrimPrefix(text, ".")
	return text != "" && '0' <= text[0] && text[0] <= '9'
}

func parseNumber(text string) (number, error) {
	if leadingZero.MatchString(text) {
		return number{}, fmt.Errorf("leading zeros in decimal integer literals are not permitted: write %s", strings.TrimLeft(text, "0_"))
	}
	if i, ok := new(big.Int).SetString(text, 0); ok {
		return integer(i)
	}
	f, err := strconv.ParseFloat(text, 64)
	if strings.ContainsAny(text, "xX") || errors.Is(err, strconv.ErrSyntax) { // One out of range is inf.
		return number{}, fmt.Errorf("invalid number %q: write it in decimal digits", text)
	}
	return number{f: f, ratio: parseRatio(text)}, nil
}

// hints has advice for the mistakes that models make most.
var hints = map[string]string{
	"^": "write ** for a power",
	"×": "write * to multiply", "x": "write * to multiply, and numbers in place of names", "·": "write * to multiply",
	"(": "write * to multiply",
	"÷": "write / to divide",
	"−": "write - to subtract", "–": "write - to subtract",
	",": "give one expression, and write its numbers without commas",
	"$": "leave out units", "€": "leave out units", "£": "leave out units",
	"=":    "give the expression alone, with no =",
	"sqrt": "write x ** 0.5 for a square root", "math.sqrt": "write x ** 0.5 for a square root",
	"pow": "write ** for a power", "math.pow": "write ** for a power",
	"j": "complex numbers are not supported",
}

func unexpected(text string) error {
	if text == "" {
		return errors.New("invalid syntax: the expression ends too soon: close each bracket and give each operator its number")
	}
	hint, ok := hints[text]
	if !ok {
		hint = "use only numbers, + - * / // % **, round brackets, abs, round, min and max"
	}
	if first, _ := utf8.DecodeRuneInString(text); (unicode.IsLetter(first) || first == '_') && functions[text] == nil {
		return fmt.Errorf("name '%s' is not defined: %s", text, hint)
	}
	return fmt.Errorf("invalid syntax at '%s': %s", text, hint)
}
