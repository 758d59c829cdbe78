// Package link writes the addresses of the console's pages. Each function takes the address at which
// they are served, with no last slash. What names a page is in the fragment, which a browser sends to
// no server, so no log gets a hold's token.
package link

import (
	"net/url"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// Session is a session's page, or with no name the console's first.
func Session(base, name string) string {
	if name == "" {
		return base + "/"
	}
	return base + "/#/sessions/" + escape(name)
}

// Workflow is the page of a session's, a hold's or a batch's workflow, or "" for any other.
func Workflow(base, workflowType, id string) string {
	switch workflowType {
	case api.WorkflowAgentTurn:
		return Session(base, id)
	case api.WorkflowHold:
		return base + "/#/inbox/" + escape(id)
	case api.WorkflowBatch:
		return base + "/#/batches/" + escape(id)
	}
	return ""
}

// Hold is the page that shows one hold and nothing else. On the console's port it needs no token.
func Hold(base, id, token string) string {
	page := base + "/hold#id=" + escape(id)
	if token != "" {
		page += "&token=" + escape(token)
	}
	return page
}

// escape leaves no character that means something in a URL, in Markdown or to a shell.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
