package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/dormouse/dormouse/internal/text/phrase"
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
		p.show(contextLane, hold.Context.String())
		p.show(lane{label: "reason", gutter: "·", margin: dim, text: dim}, hold.Reason)
		if hold.Call == nil {
			p.show(lane{label: "message", gutter: heldLane.gutter, margin: yellow}, reveal(orElse(hold.Text, "(no text)")))
			p.sentFiles(heldLane, hold.Session, hold.ID, hold.Files)
		} else {
			p.show(lane{label: "call", gutter: heldLane.gutter, margin: yellow}, reveal(hold.Call.Written()+" "+indent(hold.Call.Arguments)))
		}
		fmt.Fprint(w, p.take())
	}
}

// howToDecide gives the commands that decide a hold.
func howToDecide(id string) string {
	return fmt.Sprintf("`dormouse approve %[1]s` or `dormouse reject %[1]s --reason …`", phrase.Quote(id))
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
