package api

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Budget bounds what a session and its children spend. It is looked at before each request, so the
// last one can go over it. The zero Budget bounds nothing.
type Budget struct {
	// Tokens counts input and output, cached or not.
	Tokens int64 `json:"tokens,omitempty"`
	// USD needs a price for each model that is used.
	USD float64 `json:"usd,omitempty"`
	// Per is the period after which the budget renews. Without one, each turn has it anew.
	Per Duration `json:"per,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (b *Budget) UnmarshalJSON(data []byte) error {
	err := fields{
		"tokens": positive(&b.Tokens, wantCount),
		"usd":    positive(&b.USD, "a number of dollars above zero"),
		"per":    positive(&b.Per, `a duration such as "1d"`),
	}.read(data, `an object such as {"tokens": 100000, "usd": 2, "per": "1d"}`)
	if err != nil {
		return err
	}
	return b.Validate()
}

// Validate reports the first value that cannot be used, by its JSON key.
func (b Budget) Validate() error {
	switch {
	case b.Tokens < 0:
		return errors.New("tokens: want " + wantCount)
	case b.USD < 0 || math.IsNaN(b.USD) || math.IsInf(b.USD, 0):
		return errors.New("usd: want a number of dollars above zero")
	case b.Per != 0 && (b.Per < Duration(time.Second) || b.Per > maxDuration):
		return errors.New("per: want a duration from 1s to 365d")
	case b.Per != 0 && b.Tokens == 0 && b.USD == 0:
		return errors.New("per: there is nothing to renew: add tokens or usd")
	}
	return nil
}

// SpentBy reports whether a usage leaves nothing of the budget.
func (b Budget) SpentBy(u Usage) bool {
	return b.Tokens > 0 && u.Total() >= b.Tokens || b.USD > 0 && u.USD >= b.USD
}

// String writes the budget as in "5000 tokens or $2 per 24h0m0s".
func (b Budget) String() string {
	var limits []string
	if b.Tokens > 0 {
		limits = append(limits, fmt.Sprint(b.Tokens, " tokens"))
	}
	if b.USD > 0 {
		limits = append(limits, "$"+strconv.FormatFloat(b.USD, 'f', -1, 64))
	}
	if b.Per > 0 {
		return strings.Join(limits, " or ") + " per " + b.Per.String()
	}
	return strings.Join(limits, " or ")
}

// Tokens is what a provider counted for one or more requests.
type Tokens struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// CachedTokens is the part of InputTokens that the provider had cached.
	CachedTokens int64 `json:"cached_tokens,omitempty"`
	// CacheWriteTokens is the part of InputTokens that it wrote to its cache.
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	// ReasoningTokens is the part of OutputTokens spent on reasoning.
	ReasoningTokens int64 `json:"reasoning_tokens,omitempty"`
}

// Usage sums provider requests, failed ones included.
type Usage struct {
	Tokens
	Requests int `json:"requests"`
	// Unreported counts the requests that came with no token counts, and so are not in the sums.
	Unreported int `json:"unreported_requests"`
	// EstimatedTokens stands in for those counts, where a budget needed them.
	EstimatedTokens int64 `json:"estimated_tokens,omitempty"`
	// USD is the cost of the requests whose model has a price.
	USD float64 `json:"usd,omitempty"`
}

// Total is the tokens that a [Budget] counts.
func (u Usage) Total() int64 { return u.InputTokens + u.OutputTokens + u.EstimatedTokens }

// Merge counts all of another sum.
func (u *Usage) Merge(other Usage) {
	u.Requests += other.Requests
	u.Unreported += other.Unreported
	u.InputTokens += other.InputTokens
	u.OutputTokens += other.OutputTokens
	u.CachedTokens += other.CachedTokens
	u.CacheWriteTokens += other.CacheWriteTokens
	u.ReasoningTokens += other.ReasoningTokens
	u.EstimatedTokens += other.EstimatedTokens
	u.USD += other.USD
}

// Add counts one request. Its tokens are nil if the provider reported none.
func (u *Usage) Add(t *Tokens) {
	if t == nil {
		u.Merge(Usage{Requests: 1, Unreported: 1})
		return
	}
	u.Merge(Usage{Requests: 1, Tokens: *t})
}
