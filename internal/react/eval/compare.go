package eval

// Comparison sets an adapter beside its base model, on the records that were scored for both.
type Comparison struct {
	Records    int                 `json:"records"`
	Base       Summary             `json:"base"`
	Adapter    Summary             `json:"adapter"`
	Difference Metrics[Difference] `json:"difference"`
}

// Difference is what an adapter did to one metric.
type Difference struct {
	// Change is the adapter's share less the base's.
	Change   float64  `json:"change"`
	Interval Interval `json:"confidence_interval"`
	// P is that of McNemar's exact test.
	P float64 `json:"p_value"`
	// Gained counts the records that only the adapter meets, and Lost those that only the base does.
	Gained int `json:"gained"`
	Lost   int `json:"lost"`
}

// Compare pairs two trials of the same records.
func Compare(base, adapter *Trial) Comparison {
	var (
		before, after []Score
		counts        [len(Names)]pairs
	)
	for i, b := range base.Cases {
		a := adapter.Cases[i]
		if b.Result == nil || a.Result == nil {
			continue
		}
		was, is := b.Score(), a.Score()
		before, after = append(before, was), append(after, is)
		for metric := range counts {
			counts[metric].add(was.List()[metric], is.List()[metric])
		}
	}
	return Comparison{
		Records: len(before), Base: Summarise(before), Adapter: Summarise(after),
		Difference: each(func(metric int) Difference {
			p := counts[metric]
			return Difference{Change: share(p.gained-p.lost, len(before)), Interval: p.newcombe().rounded(), P: p.mcNemar(), Gained: p.gained, Lost: p.lost}
		}),
	}
}
