package console_test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/server/console"
)

func get(target string, header http.Header) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	request.Header = header
	console.Handler().ServeHTTP(recorder, request)
	return recorder
}

// reference matches what a page or a style sheet loads, unless that is a data URL.
var reference = regexp.MustCompile(`(?:src=|href=|url\()"([^d"][^"]*)"`)

func TestPagesLoadOnlyTheirOwnAssetsByRelativeURLs(t *testing.T) {
	served := 0
	for queue := []string{"/", "/hold"}; len(queue) > 0; queue = queue[1:] {
		answer := get(queue[0], nil)
		require.Equal(t, http.StatusOK, answer.Code, queue[0])
		assert.NotEmpty(t, answer.Header().Get("Content-Type"), queue[0])
		policy := answer.Header().Get("Content-Security-Policy")
		assert.Contains(t, policy, "frame-ancestors 'none'")
		assert.NotContains(t, policy, "unsafe")
		served++

		if extension := path.Ext(queue[0]); extension != "" && extension != ".css" {
			continue
		}
		for _, match := range reference.FindAllStringSubmatch(answer.Body.String(), -1) {
			assert.NotRegexp(t, `^/|:`, match[1])
			queue = append(queue, path.Join(path.Dir(queue[0]), match[1]))
		}
	}
	assert.Equal(t, 14, served, "each page, with its icon, script, style sheet and two fonts, which the first also preloads")
}

func TestAnAssetThatHasNotChangedIsNotSentAgain(t *testing.T) {
	tag := get("/assets/console.js", nil).Header().Get("ETag")
	assert.Equal(t, http.StatusNotModified, get("/assets/console.js", http.Header{"If-None-Match": {tag}}).Code)
	assert.Equal(t, http.StatusOK, get("/assets/hold.js", http.Header{"If-None-Match": {tag}}).Code)
}

func TestNothingElseIsServed(t *testing.T) {
	for _, target := range []string{"/index.html", "/assets/", "/assets/none.js", "/assets/..%2Findex.html", "/web/package.json"} {
		assert.Equal(t, http.StatusNotFound, get(target, nil).Code, target)
	}
}
