package llm

// Facts are what a provider's API does not tell of a model.
type Facts struct {
	// ContextWindow is in tokens. A session is compacted as it comes near. Without it, the first
	// compaction waits for the provider to refuse a request as too long.
	ContextWindow int
	// Price is nil if it is not known. A budget in dollars is then refused.
	Price *Price
}

// A Price is in dollars for a million tokens.
type Price struct {
	Input, Output float64
	// CachedInput defaults to Input.
	CachedInput *float64
}

// Of returns the cost of a request, in dollars.
func (p Price) Of(u Usage) float64 {
	cached := p.Input
	if p.CachedInput != nil {
		cached = *p.CachedInput
	}
	hits := min(u.CachedTokens, u.InputTokens)
	return (float64(u.InputTokens-hits)*p.Input + float64(hits)*cached + float64(u.OutputTokens)*p.Output) / 1e6
}
