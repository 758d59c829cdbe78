package kernel_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestNetworkIsReadAsPeopleWriteIt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]kernel.Network{
		"":                                    "none",
		"WEB":                                 "web",
		"b.org, A.org b.org.":                 "a.org,b.org",
		"https://API.github.com/":             "api.github.com",
		"http://localhost:8000 web":           "localhost:8000,web",
		"*.Bücher.example:8443":               "*.xn--bcher-kva.example:8443",
		"r3---sn.my_host.example":             "r3---sn.my_host.example",
		"postgres://db:5432":                  "db:5432",
		"10.1.2.3/8:5432 ::ffff:10.0.0.1":     "10.0.0.0/8:5432,10.0.0.1",
		"[::1]:80 FD00::/8 [fd00::/8]:22 ::1": "::1,[::1]:80,[fd00::/8]:22,fd00::/8",
	} {
		got, err := kernel.ParseNetwork(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for text, want := range map[string]string{
		"https://github.com/org/repo":   "write github.com",
		"https://ana:secret@github.com": "write github.com",
		"github.com/org":                "write github.com",
		"ssh://github.com":              "write github.com:PORT",
		"a.org:0":                       "from 1 to 65535",
		"a.org:80-90":                   "from 1 to 65535",
		"off":                           "use none, web or all",
		"all,a.org":                     "give it alone",
		"*":                             "use none, web or all",
		"api.*.org":                     "*.python.org",
		".python.org":                   "*.python.org",
		"127.1":                         "is not a host",
		"10.0.0.0/33":                   "is not a host",
	} {
		_, err := kernel.ParseNetwork(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestNetworkMeansTheSameWhenReadAgain(t *testing.T) {
	t.Parallel()
	parts := rapid.SampledFrom(strings.Fields("a B ü 1 10.0.0.1 . . org *. : :: :80 [ ] / /8 , web http:// ffff % - localhost"))
	seeded.Check(t, func(t *rapid.T) {
		for _, text := range rapid.SliceOfN(rapid.SliceOfN(parts, 1, 5), 50, 50).Draw(t, "texts") {
			if first, err := kernel.ParseNetwork(strings.Join(text, "")); err == nil {
				second, err := kernel.ParseNetwork(string(first))
				require.NoError(t, err, text)
				require.Equal(t, first, second)
			}
		}
	})
}

// Python's own server reads whatever the relay lets through.
func TestNoRequestForAnotherNamePassesTheRelay(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
import contextlib, http.client, io, json
from _dormouse import relay_names
def check(sent):
    passed = b""
    with contextlib.suppress(relay_names.Refused, EOFError):
        for piece in relay_names.http(io.BufferedReader(io.BytesIO(sent.encode()), 7), "a.org", lambda: False, None):
            passed += piece
    server = io.BytesIO(passed)
    while line := server.readline():
        fields = http.client.parse_headers(server)
        assert b"b.org" not in line and set(fields.get_all("Host", [])) <= {"a.org"}, passed
        server.read(int(fields["Content-Length"] or 0))
        while fields["Transfer-Encoding"] and (size := server.readline()):
            if server.read(int(size, 16) + 2) == b"\r\n":
                break
    print(passed.decode() == sent)`)

	const hidden = "GET / HTTP/1.1\r\nHost: b.org\r\n\r\n"
	const head = "POST / HTTP/1.1\r\nHost: a.org\r\n"
	good := []string{
		head + "\r\n",
		head + "Upgrade-Insecure-Requests: 1\r\nContent-Length: 31\r\n\r\n" + hidden,
		head + "Transfer-Encoding: Chunked\r\n\r\n1f\r\n" + hidden + "\r\n0\r\n\r\n",
	}
	bad := []string{
		hidden, "GET http://b.org/ HTTP/1.1\r\nHost: a.org\r\n\r\n", "CONNECT b.org:80 HTTP/1.1\r\n\r\n",
		head + "host: b.org\r\n\r\n", head + "Host : b.org\r\n\r\n", head + "X: y\nHost: b.org\r\n\r\n", head + " b.org\r\n\r\n",
		head + "Upgrade: websocket\r\n\r\n" + hidden,
		head + "Content-Length: 0\r\nContent-Length: 31\r\n\r\n" + hidden,
		head + "Content-Length: 36\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + hidden,
	}
	seeded.Check(t, func(rt *rapid.T) {
		sent := strings.Join(rapid.SliceOfN(rapid.SampledFrom(good), 0, 3).Draw(rt, "good"), "")
		fault := rapid.SampledFrom(append(bad, "", "", "")).Draw(rt, "fault")
		text, err := json.Marshal(sent + fault)
		require.NoError(rt, err)
		assert.Equal(rt, fault == "", s.eval(t, fmt.Sprintf("check(%s)", text)) == "True\n")
	})
}
