package ollama

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// errHost does not quote the value, as it may hold a password.
var errHost = errors.New("OLLAMA_HOST is not an address; write it like localhost:11434 or https://example.com")

// parseHost reads OLLAMA_HOST as Ollama does: the scheme, the host and the port
// are each optional, and a scheme brings its own default port.
func parseHost(value string) (string, error) {
	value = strings.TrimSpace(strings.Trim(strings.TrimSpace(value), `"'`))
	if value == "ollama.com" {
		value = "https://ollama.com"
	}
	scheme, rest, hasScheme := strings.Cut(value, "://")
	defaultPort := map[string]string{"http": "80", "https": "443"}[scheme]
	if !hasScheme {
		scheme, rest, defaultPort = "http", value, "11434"
	}

	address, path, _ := strings.Cut(rest, "/")
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.Trim(address, "[]"), ""
	}
	port = cmp.Or(port, defaultPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || defaultPort == "" || strings.ContainsAny(rest, "@? ") {
		return "", errHost
	}

	// The same variable tells the server where to listen, often "everywhere".
	switch host {
	case "", "0.0.0.0":
		host = "127.0.0.1"
	case "::":
		host = "::1"
	}
	return (&url.URL{Scheme: scheme, Host: net.JoinHostPort(host, port), Path: "/" + path}).String(), nil
}
