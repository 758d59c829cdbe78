package render

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/store"
)

var heldLane = lane{label: "held", gutter: "┆", margin: yellow, apart: true}

// Holds writes all that a person is asked to approve, uncut, with times as seen from now. The agent's
// text stays behind a gutter, so that it cannot pass for another hold or for a command.
func Holds(w io.Writer, holds []store.FollowUp, now time.Time) {
	p := &page{palette: paletteFor(w), columns: func() int { return columns(w) }}
	for i, hold := range holds {
		if i > 0 {
			fmt.Fprintln(w)
		}
		facts := fmt.Sprintf(" · session %s · held %s", Line(hold.Session, 0), relative(hold.CreatedAt, now))
		if !hold.ExpiresAt.IsZero() {
			facts += " · expires " + relative(hold.ExpiresAt, now)
		}
		fmt.Fprintln(w, p.paint(bold, Line(hold.ID, 0))+p.paint(dim, facts))
		p.show(lane{label: "reason", gutter: "·", margin: dim, text: dim}, hold.Reason)
		if hold.Call == nil {
			p.show(lane{label: "message", gutter: heldLane.gutter, margin: yellow}, reveal(orElse(hold.Text, "(no text)")))
			p.sentFiles(heldLane, hold.Session, hold.ID, hold.Files)
		} else {
			p.show(lane{label: "call", gutter: heldLane.gutter, margin: yellow}, reveal("tools."+hold.Call.Name+" "+indent(hold.Call.Arguments)))
		}
		fmt.Fprint(w, p.take())
	}
}

// HowToDecide gives the commands that decide a hold.
func HowToDecide(id string) string {
	return fmt.Sprintf("`dormouse approve %[1]s` or `dormouse reject %[1]s --reason …`", Quote(id))
}

// reveal spells out the characters that take no room, in which text could be hidden from a person and
// not from a program. The two joiners stay, as emoji and several scripts need them.
func reveal(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r != '\u200c' && r != '\u200d' && (unicode.Is(unicode.Cf, r) || r > 0xffff && unicode.Is(unicode.Variation_Selector, r)) {
			fmt.Fprintf(&shown, "<%U>", r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

func indent(value json.RawMessage) string {
	var indented bytes.Buffer
	if json.Indent(&indented, value, "", "  ") != nil {
		return string(value)
	}
	return plainjson.UnescapeHTML(indented.String())
}

func (s *Stream) speech(id string, speech store.Speech) {
	text := orElse(speech.Text, "(no text)")
	if speech.Status == store.SpeechConfirmed {
		if speech.Hold != "" {
			s.page.show(asideLane("approved"), speech.Hold+by(speech.By))
		}
		if !s.HideSpeech {
			s.page.show(speechLane, text)
		}
		s.page.sentFiles(speechLane, s.Session, cmp.Or(speech.Hold, id), speech.Files)
		return
	}
	l, verdict := heldLane, "not said"
	if speech.Status == store.SpeechRejected {
		l.label, l.margin = "rejected", red
	}
	if speech.Hold != "" {
		verdict += " (" + speech.Hold + by(speech.By) + ")"
	}
	s.page.begin(l)
	s.page.writeStyled(l.margin, Line(verdict+": "+cmp.Or(speech.Reason, "no reason was given"), 0)+"\n")
	s.page.write(text)
	s.page.end()
	s.page.sentFiles(l, s.Session, cmp.Or(speech.Hold, id), speech.Files)
	if speech.Status == store.SpeechHeld {
		s.advise(id)
	}
}

func (s *Stream) advise(hold string) {
	if s.Advise && hold != "" {
		s.page.show(lane{label: "decide", gutter: "·", margin: yellow}, HowToDecide(hold))
	}
}

func by(who string) string {
	if who == "" {
		return ""
	}
	return ", by " + Line(who, 0)
}
