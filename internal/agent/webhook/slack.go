package webhook

import (
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

// maxSlackBytes keeps a message under the 40,000 characters at which Slack cuts it in silence.
const maxSlackBytes = 39_000

// slackRefusals are the answers that Slack will give to every retry too.
var slackRefusals = []string{
	"action_prohibited", "channel_is_archived", "channel_not_found", "invalid_payload", "invalid_token",
	"no_active_hooks", "no_service", "no_service_id", "no_team", "no_text",
	"posting_to_general_channel_denied", "team_disabled", "too_many_attachments", "user_not_found",
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slackPayload has its switches off, so that an agent's text formats, mentions and fetches nothing.
type slackPayload struct {
	Text        string `json:"text"`
	Markdown    bool   `json:"mrkdwn"`
	LinkNames   bool   `json:"link_names"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

func slackBody(followUp store.FollowUp) slackPayload {
	text := slackEscaper.Replace(slackText(followUp.Session, followUp.Delivery))
	if len(text) > maxSlackBytes {
		text = strings.ToValidUTF8(text[:maxSlackBytes], "")
		if entity := strings.LastIndexByte(text, '&'); entity > strings.LastIndexByte(text, ';') {
			text = text[:entity]
		}
		text += "\n[cut short: `dormouse show` or `held` has all of it]"
	}
	return slackPayload{Text: text}
}

// slackText puts what the agent wrote last, where it can neither push our own lines past the limit
// nor come before them.
func slackText(session string, d *store.Delivery) string {
	who := session
	if !d.Context.IsEmpty() {
		who += fmt.Sprintf(" (for %.500s)", d.Context)
	}
	switch d.Event {
	case delivery.EventSpeech:
		return who + ": " + d.Text + slackFiles(d.Files) + slackFetch(session, d)
	case delivery.EventHeld:
		return fmt.Sprintf("%s waits for a person.%s\nApprove: dormouse approve %[3]s\nReject: dormouse reject %[3]s\nWhy: %s%s\n\n%s",
			who, slackLink(d.Link), d.About, d.Reason, slackFetch(session, d), d.Text+slackFiles(d.Files))
	case delivery.EventExhausted:
		return who + " is exhausted: " + d.Reason
	default:
		return who + " failed: " + d.Reason
	}
}

func slackLink(link string) string {
	if link == "" {
		return ""
	}
	return "\nRead and decide: " + link
}

// slackFiles names a message's files, which an incoming webhook cannot upload.
func slackFiles(files []store.File) string {
	if len(files) == 0 {
		return ""
	}
	var paths []string
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return "\n\nFiles: " + strings.Join(paths, ", ")
}

func slackFetch(session string, d *store.Delivery) string {
	if len(d.Files) == 0 {
		return ""
	}
	return fmt.Sprintf("\nTo get its files: dormouse cp %s:%s DIR", session, d.About)
}
