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

// remembered bounds a [Memory]. To forget a feature costs one refused request.
const remembered = 1 << 16

// A Feature is a part of a request that a model may refuse, and that the request can do without.
type Feature struct {
	// Name tells it from the model's other features.
	Name string
	// Sign matches the words of a refusal that may be about it.
	Sign *regexp.Regexp

	// family is set for an attachment: "picture" or "PDF".
	family string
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
	streamed bool
}

// Use reports whether the request is to have a feature.
func (a *Attempt) Use(f Feature) bool {
	if taken, known := a.memory.taken.Get(a.key(f.Name)); a.dropped[f.Name] || known && !taken {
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

// Generate calls try until the model takes the request, or refuses it for what cannot be left out. A
// refusal is remembered only once the request has succeeded without the feature.
func (m *Memory) Generate(req llm.Request, onDelta func(llm.Delta), try func(*Attempt) (llm.Response, error)) (llm.Response, error) {
	dropped := map[string]bool{}
	for {
		a := &Attempt{Request: req, memory: m, dropped: dropped}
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
		if !ok || refusal.Kind != llm.Permanent || a.streamed {
			return response, err
		}
		// The model's name may hold a sign, such as "vision".
		words := regexp.MustCompile(`\b`+regexp.QuoteMeta(strings.ToValidUTF8(req.Model, ""))+`\b`).ReplaceAllString(refusal.Message, "")
		suspects := a.suspects(words)
		if len(suspects) == 0 {
			refusal = blameOption(refusal, words, req)
			suspects = a.untriedAttachments(refusal)
		}
		if len(suspects) == 0 {
			return response, refusal
		}
		for _, f := range suspects {
			dropped[f.Name] = true
		}
	}
}

func (a *Attempt) remember() {
	for name := range a.dropped {
		a.memory.taken.Add(a.key(name), false)
	}
	for _, f := range a.used {
		a.memory.taken.Add(a.key(f.Name), true)
		if f.family != "" {
			a.memory.taken.Add(a.key(f.family), true)
		}
	}
}

// suspects returns the features that a refusal speaks of. Of those, the ones that the model has taken
// before are suspected last.
func (a *Attempt) suspects(words string) []Feature {
	named := slices.DeleteFunc(slices.Clone(a.used), func(f Feature) bool { return !f.Sign.MatchString(words) })
	if untried := slices.DeleteFunc(slices.Clone(named), func(f Feature) bool { return a.hasTaken(f.Name) }); len(untried) > 0 {
		return untried
	}
	return named
}

const picture, pdf = "picture", "PDF"

var (
	aboutPictures = regexp.MustCompile(`(?i)image|vision|multi.?modal`)
	aboutPDFs     = regexp.MustCompile(`(?i)pdf|document|\bfile\b|input_file|file_data`)
)

func (a *Attempt) leaveOutAttachments() (unseen []string) {
	a.Request, unseen = a.Request.Withhold(func(attachment llm.Attachment) bool {
		if attachment.MediaType == llm.PDF {
			return a.Use(Feature{Name: attachment.SHA256, Sign: aboutPDFs, family: pdf})
		}
		return a.Use(Feature{Name: attachment.SHA256, Sign: aboutPictures, family: picture})
	})
	return unseen
}

// untriedAttachments returns those of a kind that the model has never taken, if nothing else explains a
// refusal. A server that reads only text may say no more than "content must be a string".
func (a *Attempt) untriedAttachments(refusal *llm.Error) []Feature {
	if !refusal.Unexplained() && refusal.Status != http.StatusUnsupportedMediaType {
		return nil
	}
	for _, family := range []string{pdf, picture} {
		members := slices.DeleteFunc(slices.Clone(a.used), func(f Feature) bool { return f.family != family })
		if len(members) > 0 && !a.hasTaken(family) {
			return members
		}
	}
	return nil
}
