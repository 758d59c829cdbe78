package monitor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	askTimeout     = checkTimeout + 2*time.Second
	maxAnswerBytes = 4 << 10
)

// Ask gets a path from the monitor that listens on an address, and returns its answer and whether that
// is good. An address that stands for every interface is asked on loopback.
func Ask(ctx context.Context, address, path string) (answer string, good bool, _ error) {
	if host, port, err := net.SplitHostPort(address); err == nil && net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return "", false, fmt.Errorf("ask %s: %w", address, err)
	}
	direct := http.Client{Timeout: askTimeout, Transport: &http.Transport{DisableKeepAlives: true}} // It heeds no HTTP_PROXY.
	response, err := direct.Do(request)
	if err != nil {
		return "", false, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return "", false, fmt.Errorf("read the answer from %s: %w", address, err)
	}
	// The Web UI, for one, answers any path with 200 and a page.
	answer = strings.TrimSpace(string(body))
	switch {
	case response.StatusCode == http.StatusServiceUnavailable:
		return answer, false, nil
	case response.StatusCode == http.StatusOK && (answer == alive || answer == ready || answer == readyWithOldConfig):
		return answer, true, nil
	}
	return "", false, fmt.Errorf("some other server listens at %s", address)
}
