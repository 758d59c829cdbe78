package server

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	defaultPage = 100
	maxPage     = 1000
)

// paged returns the parameters of a list: its own, and those that every list has.
func paged(own ...param) []param {
	return append(own,
		inQuery[pageLimit]("limit", "The most items that the page may have."),
		inQuery[string]("cursor", "Where the page begins. The header Link of the page before has it."))
}

// pageLimit is the type of the parameter "limit".
type pageLimit int

// cursorPrefix ties a cursor to its route. Another list would take it for a place of its own, and leave items out.
func cursorPrefix(r *http.Request) string { return r.Pattern + " " }

func readPage(r *http.Request) (store.Page, error) {
	query := r.URL.Query()
	cursor, err := base64.RawURLEncoding.DecodeString(query.Get("cursor"))
	place, ours := strings.CutPrefix(string(cursor), cursorPrefix(r))
	if err != nil || len(cursor) > 0 && !ours {
		return store.Page{}, limits.ErrCursor
	}
	page := store.Page{Cursor: place, Limit: defaultPage}
	if query.Has("limit") {
		page.Limit, err = strconv.Atoi(query.Get("limit"))
	}
	if err != nil || page.Limit < 1 || page.Limit > maxPage {
		return page, badRequest("limit: got %.20q, want a whole number from 1 to %d", query.Get("limit"), maxPage)
	}
	return page, nil
}

// answerList answers with the page that the request asks list for.
func answerList[T any](w http.ResponseWriter, r *http.Request, list func(store.Page) (items []T, next string, _ error)) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	items, next, err := list(page)
	if err != nil {
		return err
	}
	if next != "" { // The reference is relative, so it holds behind a proxy that adds a prefix.
		query := r.URL.Query()
		query.Set("cursor", base64.RawURLEncoding.EncodeToString([]byte(cursorPrefix(r)+next)))
		w.Header().Set("Link", "<?"+query.Encode()+`>; rel="next"`)
	}
	return answer(w, http.StatusOK, append([]T{}, items...))
}

// pageOf cuts a page out of a list that has been read whole. Each item has a key of its own, which gives the order.
func pageOf[T any](all []T, page store.Page, key func(T) string) (items []T, next string) {
	items = slices.DeleteFunc(all, func(item T) bool { return page.Cursor != "" && key(item) <= page.Cursor })
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	if page.Limit == 0 || len(items) <= page.Limit {
		return items, ""
	}
	return items[:page.Limit], key(items[page.Limit-1])
}

// readStatuses reads the parameter "status", which may be repeated, or have commas.
func readStatuses(r *http.Request, known []string) (statuses []api.Status, _ error) {
	for _, list := range r.URL.Query()["status"] {
		for status := range strings.SplitSeq(list, ",") {
			if !slices.Contains(known, status) {
				return nil, badRequest("status: got %.40q, want some of %s", status, strings.Join(known, ","))
			}
			statuses = append(statuses, api.Status(status))
		}
	}
	return statuses, nil
}
