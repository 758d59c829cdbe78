package exchange

import (
	"net"
	"net/http"
	"time"
)

// The clients are shared, so that connections outlive calls and providers.
var (
	pooled  = newClient(true)
	oneShot = newClient(false)
)

func newClient(reuse bool) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			ForceAttemptHTTP2:   true,
			TLSHandshakeTimeout: 30 * time.Second,
			DisableKeepAlives:   !reuse,
			IdleConnTimeout:     90 * time.Second,
			// The default of 2 would make most concurrent agents dial at every step.
			MaxIdleConnsPerHost: 128,
			// Without pings, retries would keep landing on a dead connection.
			HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute},
		},
		// A redirect would turn the POST into a GET, or carry the prompt elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// do sends a request, on an open connection if the server can be trusted with
// one. llama.cpp promises to keep it and then hangs up just after each stream,
// so a request that came quickly would be lost.
func (e *Endpoint) do(req *http.Request) (*http.Response, error) {
	if e.hangsUp.Load() {
		return oneShot.Do(req)
	}
	resp, err := pooled.Do(req)
	if err == nil && resp.Header.Get("Server") == "llama.cpp" {
		e.hangsUp.Store(true)
	}
	return resp, err
}
