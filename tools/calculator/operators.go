package calculator

import (
	"cmp"
	"errors"
	"math"
	"math/big"
)

// An operator works on two ints, or else makes floats of both sides.
type operator struct {
	ints   func(a, b *big.Int) (number, error)
	floats func(a, b float64) (number, error)
	// ratios gives the true value of a result that is a float, or nil.
	ratios func(z, a, b *big.Rat) *big.Rat
	// divides refuses a zero on the right.
	divides bool
}

var operators = map[string]operator{
	"+":  {ints: onInts((*big.Int).Add), floats: onFloats(func(a, b float64) float64 { return a + b }), ratios: (*big.Rat).Add},
	"-":  {ints: onInts((*big.Int).Sub), floats: onFloats(func(a, b float64) float64 { return a - b }), ratios: (*big.Rat).Sub},
	"*":  {ints: onInts((*big.Int).Mul), floats: onFloats(func(a, b float64) float64 { return a * b }), ratios: (*big.Rat).Mul},
	"/":  {ints: divideInts, floats: onFloats(func(a, b float64) float64 { return a / b }), ratios: divideRatios, divides: true},
	"//": {ints: onInts(floorInts), floats: onFloats(floorFloats), divides: true},
	"%":  {ints: onInts(moduloInts), floats: onFloats(moduloFloats), ratios: moduloRatios, divides: true},
	"**": {ints: powerInts, floats: powerFloats, ratios: powerRatios},
}

func (o operator) apply(a, b number) (number, error) {
	result, err := o.applyAsPython(a, b)
	if err != nil || result.i != nil || o.ratios == nil {
		return result, err
	}
	if x, y := a.trueValue(), b.trueValue(); x != nil && y != nil {
		result.ratio = bounded(o.ratios(new(big.Rat), x, y))
	}
	return result, nil
}

func (o operator) applyAsPython(a, b number) (number, error) {
	x, errA := a.float()
	y, errB := b.float()
	switch {
	case o.divides && errB == nil && y == 0:
		return number{}, errors.New("division by zero")
	case a.i != nil && b.i != nil:
		return o.ints(a.i, b.i)
	case errA != nil || errB != nil:
		return number{}, cmp.Or(errA, errB)
	}
	return o.floats(x, y)
}

func onInts(f func(z, a, b *big.Int) *big.Int) func(a, b *big.Int) (number, error) {
	return func(a, b *big.Int) (number, error) { return integer(f(new(big.Int), a, b)) }
}

func onFloats(f func(a, b float64) float64) func(a, b float64) (number, error) {
	return func(a, b float64) (number, error) { return number{f: f(a, b)}, nil }
}

// divideInts rounds once, from the exact quotient.
func divideInts(a, b *big.Int) (number, error) {
	f, _ := new(big.Rat).SetFrac(a, b).Float64()
	if math.IsInf(f, 0) {
		return number{}, errors.New("integer division result too large for a float")
	}
	return number{f: f}, nil
}

// floorInts rounds down. Div does so only for a positive divisor.
func floorInts(z, a, b *big.Int) *big.Int {
	if b.Sign() < 0 {
		a, b = new(big.Int).Neg(a), new(big.Int).Neg(b)
	}
	return z.Div(a, b)
}

// moduloInts takes the sign of the divisor.
func moduloInts(z, a, b *big.Int) *big.Int {
	if z.Mod(a, b); z.Sign() != 0 && b.Sign() < 0 {
		z.Add(z, b)
	}
	return z
}

// floorFloats starts from the exact remainder, because a/b may round up to a whole number: 1 // 0.1 is 9.
func floorFloats(a, b float64) float64 {
	rest := math.Mod(a, b)
	quotient := (a - rest) / b
	if rest != 0 && (rest < 0) != (b < 0) {
		quotient--
	}
	whole := math.Floor(quotient)
	if quotient-whole > 0.5 {
		whole++
	}
	return whole
}

func moduloFloats(a, b float64) float64 {
	rest := math.Mod(a, b)
	if rest != 0 && (rest < 0) != (b < 0) {
		rest += b
	}
	return rest
}
