package delivery_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

func TestReviewerThatFailsHoldsTheSpeech(t *testing.T) {
	for reason, review := range map[string]func() (delivery.Verdict, error){
		"no answer": func() (delivery.Verdict, error) {
			return delivery.Verdict{Status: store.SpeechConfirmed}, errors.New("no answer")
		},
		"boom":           func() (delivery.Verdict, error) { panic("boom") },
		"unknown status": func() (delivery.Verdict, error) { return delivery.Verdict{}, nil },
	} {
		reviewer := delivery.ReviewerFunc(func(context.Context, delivery.Message) (delivery.Verdict, error) { return review() })
		verdict := delivery.Review(t.Context(), reviewer, delivery.Message{Text: "hello"})
		assert.Equal(t, store.SpeechHeld, verdict.Status)
		assert.Contains(t, verdict.Reason, reason)
	}
}

func TestNoReviewerConfirms(t *testing.T) {
	assert.Equal(t, delivery.Verdict{Status: store.SpeechConfirmed}, delivery.Review(t.Context(), nil, delivery.Message{}))
}
