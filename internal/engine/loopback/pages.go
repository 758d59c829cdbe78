package loopback

import (
	"net"
	"net/http"
	"net/url"
	"strings"
)

// RefusePages answers, in next's place, the requests that another site's page makes. Those come from the
// browser of a user who is admitted, so [Users.Guard] lets them through.
func RefusePages(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !namesLoopback(r.Host): // A site can point its own name at 127.0.0.1.
			http.Error(w, "This port answers only to localhost and 127.0.0.1.", http.StatusForbidden)
		case isFromAnotherPage(r):
			http.Error(w, "This port does not answer other sites' pages.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func namesLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// isFromAnotherPage is stricter than [http.CrossOriginProtection], which lets every GET through. Only a
// link may lead here. Another port of localhost is another site, as it may be another user's.
func isFromAnotherPage(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "": // A program, or an old browser.
		origin := r.Header.Get("Origin")
		return origin != "" && origin != "http://"+r.Host
	}
	return r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Mode") != "navigate"
}
