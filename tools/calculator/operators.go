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
	z.Mod(a, b)
	if z.Sign() != 0 && b.Sign() < 0 {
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

func powerInts(base, exponent *big.Int) (number, error) {
	if exponent.Sign() < 0 {
		x, err := number{i: base}.float()
		if err != nil {
			return number{}, err
		}
		y, err := number{i: exponent}.float()
		if err != nil {
			return number{}, err
		}
		return powerFloats(x, y)
	}
	// The size is judged before the work. Powers of 0, 1 and -1 stay small.
	leastBits := new(big.Int).Mul(exponent, big.NewInt(int64(base.BitLen()-1)))
	if leastBits.Cmp(big.NewInt(int64(tooBig.BitLen()))) > 0 {
		return number{}, errHuge
	}
	return integer(new(big.Int).Exp(base, exponent, nil))
}

func powerFloats(x, y float64) (number, error) {
	switch {
	case !finite(x) || !finite(y):
		return number{f: math.Pow(x, y)}, nil
	case x == 0 && y < 0:
		return number{}, errors.New("0.0 cannot be raised to a negative power")
	case x == 0:
		return number{f: math.Pow(x, y)}, nil
	case x < 0 && y != math.Trunc(y):
		return number{}, errors.New("a negative number to a fractional power is complex: take abs of it first")
	}
	f := pow(math.Abs(x), y)
	if math.IsInf(f, 0) {
		return number{}, errors.New("numerical result out of range: a float ends near 1.8e308")
	}
	if x < 0 && math.Mod(y, 2) != 0 {
		f = -f
	}
	return number{f: f}, nil
}

const (
	// workingBits leaves keptBits right after every loss on the way.
	workingBits = 256
	keptBits    = 128
	// beyondFloats is a natural logarithm that no float64 has, with either sign.
	beyondFloats = 800
)

// pow returns the float nearest to x**y, for a positive x. math.Pow can be many units off in the
// last place, which shows in the printed digits of a large result.
func pow(x, y float64) float64 {
	power := log(x)
	power.Mul(power, wide(y))
	if rough, _ := power.Float64(); math.Abs(rough) > beyondFloats {
		return math.Exp(rough)
	}
	// Dropping the doubtful bits first lets a result that is exactly halfway round to even.
	f, _ := exp(power).SetPrec(keptBits).Float64()
	return f
}

// log refines math.Log by Newton's method, each step of which doubles the bits that are right.
func log(x float64) *big.Float {
	if x == 1 {
		return wide(0)
	}
	fraction, exponent := math.Frexp(x)
	guess := wide(math.Log(fraction) + float64(exponent)*math.Ln2)
	for range 3 {
		step := exp(new(big.Float).Neg(guess))
		guess.Add(guess, step.Sub(step.Mul(step, wide(x)), wide(1)))
	}
	return guess
}

// exp halves x until Taylor's series is short, and squares the sum as many times.
func exp(x *big.Float) *big.Float {
	const smallBits = 16 // Each term of the series then adds as many.
	halvings := max(0, x.MantExp(nil)+smallBits)
	small := new(big.Float).SetMantExp(x, -halvings)
	sum, one := wide(1), wide(1)
	for n := workingBits / smallBits; n > 0; n-- {
		sum.Add(one, sum.Quo(sum.Mul(sum, small), big.NewFloat(float64(n))))
	}
	for range halvings {
		sum.Mul(sum, sum)
	}
	return sum
}

func wide(f float64) *big.Float { return big.NewFloat(f).SetPrec(workingBits) }
