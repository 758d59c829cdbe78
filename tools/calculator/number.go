package calculator

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

var (
	errHuge = fmt.Errorf("an integer would be over the limit of %d digits: use smaller numbers", maxDigits)
	tooBig  = powerOfTen(maxDigits)
)

// number is a Python int if i is set, and else a float. Nothing changes i once it is there.
type number struct {
	i *big.Int
	f float64
	// ratio is what f stands for, if that is known.
	ratio *big.Rat
}

func integer(i *big.Int) (number, error) {
	if i.CmpAbs(tooBig) >= 0 {
		return number{}, errHuge
	}
	return number{i: i}, nil
}

func (n number) float() (float64, error) {
	if n.i == nil {
		return n.f, nil
	}
	f, _ := n.i.Float64()
	if math.IsInf(f, 0) {
		return 0, errors.New("int too large to convert to float")
	}
	return f, nil
}

// less compares exactly, also an int with a float. Nothing is less or more than nan.
func (n number) less(other number) bool {
	return !math.IsNaN(n.f) && !math.IsNaN(other.f) && n.exact().Cmp(other.exact()) < 0
}

func (n number) exact() *big.Float {
	if n.i != nil {
		return new(big.Float).SetInt(n.i)
	}
	return big.NewFloat(n.f)
}

// Six decimals suit a float from smallFloat up to largeFloat. Of a smaller one they hold too few digits,
// and of a larger one more than it has.
const (
	smallFloat = 1e-4
	largeFloat = 1e9
)

func (n number) String() string {
	switch size := math.Abs(n.f); {
	case n.i != nil:
		return n.i.String()
	case size >= smallFloat && size < largeFloat:
		return trimZeros(strconv.FormatFloat(n.f, 'f', 6, 64))
	case n.ratio != nil:
		return formatRatio(n.ratio)
	case !finite(n.f):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(n.f), "+"))
	case size < smallFloat:
		return formatRatio(new(big.Rat).SetFloat64(n.f))
	case size < 1e16: // Past that, zeros would stand for digits that nobody knows.
		return strconv.FormatFloat(n.f, 'f', -1, 64)
	}
	return strconv.FormatFloat(n.f, 'e', -1, 64)
}

// formatRatio gives six decimals, or six digits of a small number.
func formatRatio(r *big.Rat) string {
	switch size, _ := new(big.Rat).Abs(r).Float64(); {
	case size >= smallFloat || r.Sign() == 0:
		return trimZeros(r.FloatString(6))
	case size >= 1e-5:
		return trimZeros(r.FloatString(10))
	case size >= 1e-6:
		return trimZeros(r.FloatString(11))
	}
	return new(big.Float).SetRat(r).Text('g', 6)
}

func trimZeros(decimal string) string {
	return strings.TrimSuffix(strings.TrimRight(decimal, "0"), ".")
}

func finite(f float64) bool { return !math.IsInf(f, 0) && !math.IsNaN(f) }

func powerOfTen(n int64) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(n), nil) }

// A ratio is the true value of a result, which a float may have lost: 100.1 - 100 - 0.1 is 0, and
// 1e-200 * 1e-200 is not. It is nil where it is not known.

// maxRatioBits keeps the work on ratios as quick as that on the largest integers.
const maxRatioBits = 15_000

var longExponent = regexp.MustCompile(`[eE][-+]?[\d_]{4}`)

// parseRatio reads a float as it was written.
func parseRatio(text string) *big.Rat {
	if longExponent.MatchString(text) {
		return nil
	}
	r, _ := new(big.Rat).SetString(text)
	return bounded(r)
}

func (n number) trueValue() *big.Rat {
	if n.i != nil {
		return new(big.Rat).SetInt(n.i)
	}
	return n.ratio
}

func ratioBits(r *big.Rat) int { return max(r.Num().BitLen(), r.Denom().BitLen()) }

func bounded(r *big.Rat) *big.Rat {
	if r == nil || ratioBits(r) > maxRatioBits {
		return nil
	}
	return r
}

func divideRatios(z, a, b *big.Rat) *big.Rat {
	if b.Sign() == 0 {
		return nil
	}
	return z.Quo(a, b)
}

func moduloRatios(z, a, b *big.Rat) *big.Rat {
	if divideRatios(z, a, b) == nil {
		return nil
	}
	z.SetInt(new(big.Int).Div(z.Num(), z.Denom()))
	return z.Sub(a, z.Mul(z, b))
}

func powerRatios(z, base, exponent *big.Rat) *big.Rat {
	n := new(big.Int).Abs(exponent.Num())
	if !exponent.IsInt() || n.Cmp(big.NewInt(int64(maxRatioBits/ratioBits(base)))) > 0 {
		return nil
	}
	z.SetFrac(new(big.Int).Exp(base.Num(), n, nil), new(big.Int).Exp(base.Denom(), n, nil))
	if exponent.Sign() < 0 {
		return divideRatios(z, big.NewRat(1, 1), z)
	}
	return z
}
