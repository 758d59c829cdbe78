// Package fallback sends a refused request again, without the part of it that the model does not take.
//
// It leaves out only what dormouse has added by itself, and attachments, which become a line of text.
// A refusal of the user's own option is an error that names it. No list of models could do this: they
// change every month, and a server may call its own by any name.
package fallback

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/llm"
)

// remembered is how many features a [Memory] keeps. To forget a feature costs one refused request.
const remembered = 1 << 16

// A Feature is a part of a request that a model may refuse, and that the request can do without.
type Feature struct {
	// Name tells it from the model's other features.
	Name string
	// Pattern matches the words of a refusal that may be about it.
	Pattern *regexp.Regexp
}

// A Memory holds what one server's models have taken and refused. It is safe for concurrent use.
type Memory struct{ taken *lru.Cache[key, bool] }

type key struct{ model, feature string }

// NewMemory returns an empty memory.
func NewMemory() *Memory {
	taken, _ := lru.New[key, bool](remembered) // Only a size below 1 fails.
	return &Memory{taken}
}

// An Attempt is one try at a request.
type Attempt struct {
	// Request lacks the options and attachments that the model has refused.
	Request llm.Request
	OnDelta func(llm.Delta)

	memory   *Memory
	dropped  map[string]bool
	used     []Feature
	withheld []file
	shown    []file
	streamed bool
}

// Use reports whether the request is to have a feature.
func (a *Attempt) Use(f Feature) bool {
	if a.dropped[f.Name] || a.hasRefused(f.Name) {
		return false
	}
	a.used = append(a.used, f)
	return true
}

func (a *Attempt) key(feature string) key { return key{a.Request.Model, feature} }

func (a *Attempt) hasTaken(feature string) bool {
	taken, _ := a.memory.taken.Get(a.key(feature))
	return taken
}

func (a *Attempt) hasRefused(feature string) bool {
	taken, known := a.memory.taken.Get(a.key(feature))
	return known && !taken
}

// Generate calls try until the model takes the request, or refuses it for what cannot be left out. A
// refusal is remembered only once the request has succeeded without the feature.
func (m *Memory) Generate(req llm.Request, onDelta func(llm.Delta), try func(*Attempt) (llm.Response, error)) (llm.Response, error) {
	dropped := map[string]bool{}
	var files fileSearch
	for {
		a := &Attempt{Request: req, memory: m, dropped: dropped, withheld: files.withheld}
		a.OnDelta = func(delta llm.Delta) {
			a.streamed = true
			if onDelta != nil {
				onDelta(delta)
			}
		}
		a.leaveOutDefaults()
		unseen := a.leaveOutAttachments()

		response, err := try(a)
		if err == nil {
			a.remember()
			response.Unseen = unseen
			return response, nil
		}
		refusal, ok := errors.AsType[*llm.Error](err)
		if !ok || a.streamed || refusal.Kind != llm.Permanent && refusal.Status != http.StatusRequestEntityTooLarge {
			return response, err
		}
		// The model's name may match a pattern, as "vision" does.
		words := regexp.MustCompile(`\b`+regexp.QuoteMeta(strings.ToValidUTF8(req.Model, ""))+`\b`).ReplaceAllString(refusal.Message, "")
		if named := a.namedFiles(refusal, words); len(named) > 0 {
			files.step(named)
			continue
		}
		if refusal.Kind != llm.Permanent {
			return response, err
		}
		if suspects := a.suspects(words); len(suspects) > 0 {
			for _, f := range suspects {
				dropped[f.Name] = true
			}
			files = fileSearch{} // Files may have been withheld for what was the fault of a feature.
			continue
		}
		refusal = nameOption(refusal, words, req)
		untried := a.untriedFiles(refusal)
		if len(untried) == 0 {
			return response, refusal
		}
		files.step(untried)
	}
}

func (a *Attempt) remember() {
	for name := range a.dropped {
		a.memory.taken.Add(a.key(name), false)
	}
	for _, f := range a.used {
		a.memory.taken.Add(a.key(f.Name), true)
	}
	for _, f := range a.shown {
		a.memory.taken.Add(a.key(f.kind.name), true)
	}
	if a.Request.CacheKey != "" { // Nothing else tells one conversation from another.
		for _, f := range a.withheld {
			a.memory.taken.Add(a.key(f.place), false)
		}
	}
}

// suspects returns the features that a refusal speaks of. Of those, the ones that the model has taken
// before are suspected last.
func (a *Attempt) suspects(words string) []Feature {
	named := slices.DeleteFunc(slices.Clone(a.used), func(f Feature) bool { return !f.Pattern.MatchString(words) })
	if untried := slices.DeleteFunc(slices.Clone(named), func(f Feature) bool { return a.hasTaken(f.Name) }); len(untried) > 0 {
		return untried
	}
	return named
}
