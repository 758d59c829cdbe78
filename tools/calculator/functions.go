package calculator

import (
	"errors"
	"fmt"
	"math"
	"math/big"
)

type function func(arguments []number) (number, error)

var functions = map[string]function{
	"abs":   abs,
	"round": round,
	"min":   best("min", number.less),
	"max":   best("max", func(a, b number) bool { return b.less(a) }),
}

func negate(arguments []number) (number, error) {
	n := arguments[0]
	if n.i != nil {
		return number{i: new(big.Int).Neg(n.i)}, nil
	}
	if n.ratio != nil {
		return number{f: -n.f, ratio: new(big.Rat).Neg(n.ratio)}, nil
	}
	return number{f: -n.f}, nil
}

func abs(arguments []number) (number, error) {
	if len(arguments) != 1 {
		return number{}, fmt.Errorf("abs() takes exactly one argument (%d given)", len(arguments))
	}
	n := arguments[0]
	if n.i != nil {
		return number{i: new(big.Int).Abs(n.i)}, nil
	}
	if n.ratio != nil {
		return number{f: math.Abs(n.f), ratio: new(big.Rat).Abs(n.ratio)}, nil
	}
	return number{f: math.Abs(n.f)}, nil
}

// best keeps the first of equals, which decides whether the result is an int or a float.
func best(name string, beats func(a, b number) bool) function {
	return func(arguments []number) (number, error) {
		if len(arguments) < 2 {
			return number{}, fmt.Errorf("%s expected at least 2 numbers, got %d", name, len(arguments))
		}
		found := arguments[0]
		for _, n := range arguments[1:] {
			if beats(n, found) {
				found = n
			}
		}
		return found, nil
	}
}

func round(arguments []number) (number, error) {
	switch len(arguments) {
	case 1:
		return roundToInt(arguments[0])
	case 2:
		return roundToPlaces(arguments[0], arguments[1])
	}
	return number{}, fmt.Errorf("round() takes 1 or 2 arguments (%d given)", len(arguments))
}

func roundToInt(n number) (number, error) {
	switch {
	case n.i != nil:
		return n, nil
	case math.IsNaN(n.f):
		return number{}, errors.New("cannot convert float NaN to integer")
	case math.IsInf(n.f, 0):
		return number{}, errors.New("cannot convert float infinity to integer")
	}
	whole, _ := big.NewFloat(math.RoundToEven(n.f)).Int(nil)
	return number{i: whole}, nil
}

// roundToPlaces rounds the exact binary value, so 2.675, which is a little less, goes to 2.67.
func roundToPlaces(n, places number) (number, error) {
	switch {
	case places.i == nil:
		return number{}, errors.New("'float' object cannot be interpreted as an integer: give round a whole number of digits")
	case places.i.CmpAbs(big.NewInt(maxDigits)) > 0:
		return number{}, fmt.Errorf("round's digits are over the limit: give -%d to %[1]d", maxDigits)
	case !finite(n.f):
		return number{f: n.f}, nil
	}
	scale := new(big.Rat).SetInt(powerOfTen(new(big.Int).Abs(places.i).Int64()))
	if places.i.Sign() < 0 {
		scale.Inv(scale)
	}
	value, _ := n.exact().Rat(nil)
	value.SetInt(nearest(value.Mul(value, scale))).Quo(value, scale)
	if n.i != nil {
		return integer(value.Num())
	}
	f, _ := value.Float64()
	if math.IsInf(f, 0) {
		return number{}, errors.New("rounded value too large to represent")
	}
	return number{f: f}, nil
}

// nearest rounds to a whole number, and a tie to the even one.
func nearest(r *big.Rat) *big.Int {
	whole, rest := new(big.Int).DivMod(r.Num(), r.Denom(), new(big.Int))
	if side := rest.Lsh(rest, 1).Cmp(r.Denom()); side > 0 || side == 0 && whole.Bit(0) == 1 {
		whole.Add(whole, big.NewInt(1))
	}
	return whole
}
