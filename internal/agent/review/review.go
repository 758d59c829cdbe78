// Package review decides whether what an agent says may reach a person, by a [delivery.Policy]. It stores
// nothing, and calls a model only through the function that it is given.
package review

import (
	"context"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Decide asks reviewer about message, and fails closed: an error, a panic or a verdict that is none
// of the three holds the message. A nil reviewer confirms everything.
func Decide(ctx context.Context, reviewer delivery.Reviewer, message delivery.Message) (verdict delivery.Verdict) {
	if reviewer == nil {
		return delivery.Verdict{Status: store.SpeechConfirmed}
	}
	defer func() {
		if cause := recover(); cause != nil {
			verdict = failed(cause)
		}
	}()
	verdict, err := reviewWhole(ctx, reviewer, message)
	if err != nil {
		return failed(err)
	}
	switch verdict.Status {
	case store.SpeechConfirmed, store.SpeechHeld, store.SpeechRejected:
		return verdict
	default:
		return failed(fmt.Sprintf("it gave the unknown status %q", verdict.Status))
	}
}

// reviewWhole holds a message of which the reviewer has confirmed only the text.
func reviewWhole(ctx context.Context, reviewer delivery.Reviewer, message delivery.Message) (delivery.Verdict, error) {
	verdict, err := reviewer.Review(ctx, message)
	if verdict.Status == store.SpeechConfirmed && len(message.Files) > 0 && !verdict.WithFiles {
		verdict = delivery.Verdict{Status: store.SpeechHeld, Reason: "it has files, and a reviewer read only its text"}
	}
	return verdict, err
}

func failed(cause any) delivery.Verdict {
	return delivery.Verdict{Status: store.SpeechHeld, Reason: fmt.Sprintf("the reviewer failed: %.500v", cause)}
}

// Build returns the policy as one reviewer, or nil if it reviews nothing. The model reviewer makes
// its requests with ask, which sets the request's Model.
func Build(p delivery.Policy, ask func(ctx context.Context, model string, request llm.Request) (llm.Response, error)) delivery.Reviewer {
	var reviewers []delivery.Reviewer
	if len(p.Rules) > 0 {
		reviewers = append(reviewers, rules(p.Rules))
	}
	reviewers = append(reviewers, p.Reviewer)
	if p.Model != nil {
		reviewers = append(reviewers, modelReviewer{*p.Model, ask})
	}
	if p.Person {
		reviewers = append(reviewers, delivery.ReviewerFunc(holdForPerson))
	}
	return All(reviewers...)
}

func holdForPerson(context.Context, delivery.Message) (delivery.Verdict, error) {
	return delivery.Verdict{Status: store.SpeechHeld, Reason: "a person must approve it"}, nil
}

// All asks the reviewers in order, until one fails or does not confirm. It skips those that are nil,
// and returns nil if none is left.
func All(reviewers ...delivery.Reviewer) delivery.Reviewer {
	reviewers = slices.DeleteFunc(slices.Clone(reviewers), func(r delivery.Reviewer) bool { return r == nil })
	if len(reviewers) == 0 {
		return nil
	}
	return delivery.ReviewerFunc(func(ctx context.Context, message delivery.Message) (verdict delivery.Verdict, err error) {
		for _, reviewer := range reviewers {
			verdict, err = reviewWhole(ctx, reviewer, message)
			if err != nil || verdict.Status != store.SpeechConfirmed {
				break
			}
		}
		return verdict, err
	})
}
