package calculator

import (
	"math/big"
	"regexp"
)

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
