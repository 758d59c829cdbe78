package eval

import "math"

// z is the normal quantile for 95% confidence, on both sides.
const z = 1.959963984540054

// Interval is a 95% confidence interval: its low end, then its high end.
type Interval [2]float64

// wilson is the score interval of a share. Unlike the textbook's, it holds up at 0, at 1 and for few records.
func wilson(hits, n int) Interval {
	if n == 0 {
		return Interval{0, 1}
	}
	k, total := float64(hits), float64(n)
	centre := (k + z*z/2) / (total + z*z)
	half := z / (total + z*z) * math.Sqrt(k*(total-k)/total+z*z/4)
	return Interval{centre - half, centre + half}
}

// pairs counts records by which of two models got them right.
type pairs struct{ both, gained, lost, neither int }

func (p *pairs) add(before, after bool) {
	switch {
	case before && after:
		p.both++
	case after:
		p.gained++
	case before:
		p.lost++
	default:
		p.neither++
	}
}

// newcombe is the interval for the second model's share less the first's: method 10 of Newcombe's
// "Improved confidence intervals for the difference between binomial proportions based on paired data".
func (p pairs) newcombe() Interval {
	n := p.both + p.gained + p.lost + p.neither
	if n == 0 {
		return Interval{-1, 1}
	}
	after, before := share(p.both+p.gained, n), share(p.both+p.lost, n)
	a, b := wilson(p.both+p.gained, n), wilson(p.both+p.lost, n)
	phi := p.correlation()
	reach := func(x, y float64) float64 { return math.Sqrt(max(x*x-2*phi*x*y+y*y, 0)) }
	return Interval{after - before - reach(after-a[0], b[1]-before), after - before + reach(a[1]-after, before-b[0])}
}

// correlation is phi, with Newcombe's correction for continuity.
func (p pairs) correlation() float64 {
	e, f, g, h := float64(p.both), float64(p.gained), float64(p.lost), float64(p.neither)
	margins := (e + f) * (g + h) * (e + g) * (f + h)
	if margins == 0 {
		return 0
	}
	agreement := e*h - f*g
	if agreement > 0 {
		agreement = max(agreement-(e+f+g+h)/2, 0)
	}
	return agreement / math.Sqrt(margins)
}

// mcNemar is the exact test's two-sided p: how often a fair coin would split the records on which the
// models differ at least as unevenly.
func (p pairs) mcNemar() float64 {
	n, tail := p.gained+p.lost, 0.0
	for k := range min(p.gained, p.lost) + 1 {
		tail += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) - float64(n)*math.Ln2)
	}
	return min(2*tail, 1)
}

func logFactorial(n int) float64 {
	value, _ := math.Lgamma(float64(n + 1))
	return value
}

func share(hits, n int) float64 {
	if n == 0 {
		return 0
	}
	return float64(hits) / float64(n)
}

// rounded keeps four decimals, which is more than an interval can tell. Adding 0 turns -0 into 0.
func (i Interval) rounded() Interval {
	return Interval{math.Round(i[0]*1e4)/1e4 + 0, math.Round(i[1]*1e4)/1e4 + 0}
}
