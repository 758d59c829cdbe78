package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Policy is how one profile's speech is reviewed: by Rules, then Reviewer, then Model, then a
// Person. The first that does not confirm a message decides. The zero Policy confirms everything.
type Policy struct {
	// Rules are all tried, and among them a reject beats a hold.
	Rules    []Rule
	Reviewer Reviewer
	Model    *ModelReview
	// Person holds every message that gets this far.
	Person bool
	// Expire is how long a hold, of speech or of a tool call, waits before it is rejected. Zero is
	// for ever.
	Expire time.Duration
}

// Build returns the policy as one reviewer, or nil if it reviews nothing. The model reviewer makes
// its requests with ask, which sets the request's Model.
func (p Policy) Build(ask func(ctx context.Context, model string, request llm.Request) (llm.Response, error)) Reviewer {
	var reviewers []Reviewer
	if len(p.Rules) > 0 {
		reviewers = append(reviewers, rules(p.Rules))
	}
	reviewers = append(reviewers, p.Reviewer)
	if p.Model != nil {
		reviewers = append(reviewers, modelReviewer{*p.Model, ask})
	}
	if p.Person {
		reviewers = append(reviewers, ReviewerFunc(holdForPerson))
	}
	return All(reviewers...)
}

func holdForPerson(context.Context, Message) (Verdict, error) {
	return Verdict{Status: store.SpeechHeld, Reason: "a person must approve it"}, nil
}

// All asks the reviewers in order, until one fails or does not confirm. It skips those that are nil,
// and returns nil if none is left.
func All(reviewers ...Reviewer) Reviewer {
	reviewers = slices.DeleteFunc(slices.Clone(reviewers), func(r Reviewer) bool { return r == nil })
	if len(reviewers) == 0 {
		return nil
	}
	return ReviewerFunc(func(ctx context.Context, message Message) (verdict Verdict, err error) {
		for _, reviewer := range reviewers {
			if verdict, err = reviewWhole(ctx, reviewer, message); err != nil || verdict.Status != store.SpeechConfirmed {
				break
			}
		}
		return verdict, err
	})
}
