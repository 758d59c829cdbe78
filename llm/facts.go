package llm

// Facts are what a provider's API does not tell of a model.
type Facts struct {
	// ContextWindow is in tokens. A session is compacted as it comes near. Without it, the first
	// compaction waits for the provider to refuse a request as too long.
	ContextWindow int
	// Price is nil if it is not known. A budget in dollars is then refused.
	Price *Price
	// TextOnly keeps pictures and PDFs from the model, which gets a line of text for each.
	TextOnly bool
}

// A Price is in dollars for a million tokens.
type Price struct {
	Input, Output float64
	// CachedInput defaults to Input.
	CachedInput *float64
	// CacheWrite is for input that goes into a cache. It defaults to 1.25 times Input, which is
	// what Anthropic asks.
	CacheWrite *float64
}

// Of returns the cost of a request, in dollars.
func (p Price) Of(u Usage) float64 {
	readPrice, writePrice := p.Input, 1.25*p.Input
	if p.CachedInput != nil {
		readPrice = *p.CachedInput
	}
	if p.CacheWrite != nil {
		writePrice = *p.CacheWrite
	}
	read := min(u.CachedTokens, u.InputTokens)
	written := min(u.CacheWriteTokens, u.InputTokens-read)
	input := float64(u.InputTokens-read-written)*p.Input + float64(read)*readPrice + float64(written)*writePrice
	return (input + float64(u.OutputTokens)*p.Output) / 1e6
}
