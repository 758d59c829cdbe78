package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// briefLength is what is shown of an aside that is not shown whole.
const briefLength = 160

// asideLane is for what happens beside the conversation.
func asideLane(label string) lane { return lane{label: label, gutter: "·", margin: dim, text: dim} }

func (s *Stream) hostCall(call store.HostCall) {
	l := lane{label: "call", gutter: "·", margin: cyan}
	switch call.Status {
	case store.CallError, store.CallUnknown, store.CallRejected:
		l.margin = red
	case store.CallHeld:
		l.margin = yellow
	}
	outcome := string(call.Status)
	if id := cmp.Or(call.FollowUp, call.Hold); id != "" {
		outcome += " (" + id + by(call.By) + ")"
	}
	if call.Result != "" {
		outcome += ": " + call.Result
	}
	s.page.show(l, s.brief(call.Name+" "+call.Arguments)+"\n"+s.brief(outcome))
	if call.Status == store.CallHeld {
		s.advise(call.FollowUp)
	}
}

func (s *Stream) briefing(b store.Briefing) {
	text := strings.Join(strings.Fields(b.Text), " ")
	s.page.show(asideLane("briefing"), Line(orElse(text, "(none from here on)"), briefLength))
}

func (s *Stream) compaction(c store.Compaction) {
	s.page.show(asideLane("summary"), fmt.Sprintf("stands in for events 1 to %d in later requests:\n%s", c.Through, s.brief(c.Summary)))
}

// brief is text on one line, unless all is to be shown.
func (s *Stream) brief(text string) string {
	if s.Full {
		return text
	}
	return Line(text, briefLength)
}
