package calculator

import (
	"errors"
	"fmt"
	"math"
	"math/big"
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

func (n number) String() string {
	switch {
	case n.i != nil:
		return n.i.String()
	case !finite(n.f):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(n.f), "+"))
	}
	text := strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(n.f, 'f', 6, 64), "0"), ".")
	if text == "-0" {
		return "0"
	}
	return text
}

func finite(f float64) bool { return !math.IsInf(f, 0) && !math.IsNaN(f) }

func powerOfTen(n int64) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(n), nil) }
