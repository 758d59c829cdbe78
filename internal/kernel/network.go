package kernel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/idna"

	"github.com/dormouse/dormouse/internal/text/phrase"
)

// Network says what a confined cell may connect to. It is one of the constants, or a list with commas,
// such as "api.github.com,*.python.org,localhost:8000". [ParseNetwork] says what a list may hold.
type Network string

// The networks that are not lists, from least to most.
const (
	NetworkNone Network = "none"
	NetworkWeb  Network = "web" // TCP ports 80 and 443 of public addresses, and 53 for names
	NetworkAll  Network = "all" // this host's own ports too, such as Temporal's
)

// maxNetworkEntries keeps the judging of each connection quick.
const maxNetworkEntries = 1000

// ParseNetwork checks what a user wrote, and returns it in one spelling and order. An entry is a name,
// *.NAME for all below that name, an address or a range, with :PORT or else for ports 80 and 443. It may also be
// a URL with no path, or "web". A name reaches a private address only if that is listed too.
func ParseNetwork(texts ...string) (Network, error) {
	var entries []string
	for _, text := range splitNetwork(strings.Join(texts, ",")) {
		if word := Network(strings.ToLower(text)); word.isWord() {
			entries = append(entries, string(word))
			continue
		}
		d, err := parseDestination(text)
		if err != nil {
			return "", err
		}
		entries = append(entries, d.String())
	}
	entries = slices.Compact(slices.Sorted(slices.Values(entries)))
	for _, word := range []Network{NetworkNone, NetworkAll} {
		if len(entries) > 1 && slices.Contains(entries, string(word)) {
			return "", fmt.Errorf("%s cannot be part of a list of hosts: give it alone, or leave it out", word)
		}
	}
	if len(entries) > maxNetworkEntries {
		return "", fmt.Errorf("the list has %d hosts, and the limit is %d: use *.NAME, or web", len(entries), maxNetworkEntries)
	}
	return cmp.Or(Network(strings.Join(entries, ",")), NetworkNone), nil
}

func splitNetwork(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func (n Network) isWord() bool { return n == NetworkNone || n == NetworkWeb || n == NetworkAll }

func (n Network) hasWeb() bool { return slices.Contains(splitNetwork(string(n)), string(NetworkWeb)) }

// leadsOut reports whether the broker makes connections for cells.
func (n Network) leadsOut() bool { return n != NetworkNone && n != NetworkAll }

// Describe completes the sentence "A cell may reach".
func (n Network) Describe() string {
	const mostNamed = 50
	switch n {
	case NetworkNone:
		return "no other machine"
	case NetworkAll:
		return "any address"
	}
	entries := splitNetwork(string(n))
	if i := slices.Index(entries, string(NetworkWeb)); i >= 0 {
		entries[i] = "ports 80 and 443 of public addresses"
	}
	return "only " + phrase.List(entries, mostNamed)
}

// A destination is one entry of a list. It has a name or a range.
type destination struct {
	Name  string       `json:"name,omitempty"`
	Range netip.Prefix `json:"range,omitzero"`
	Port  uint16       `json:"port"` // 0 for 80 and 443
}

func (d destination) String() string {
	host := d.Name
	if d.Range.IsSingleIP() {
		host = d.Range.Addr().String()
	} else if d.Range.IsValid() {
		host = d.Range.String()
	}
	switch {
	case d.Port == 0:
		return host
	case d.Range.Addr().Is6():
		return fmt.Sprintf("[%s]:%d", host, d.Port)
	}
	return fmt.Sprintf("%s:%d", host, d.Port)
}

var (
	hostAndPort = regexp.MustCompile(`^(?:\[(.*)\]|([^:]*))(?::([^:]*))?$`)
	// A name's last label is not a number, which the C library would take for an odd spelling of an address.
	plainName   = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}$`)
	nameToASCII = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
)

func parseDestination(text string) (destination, error) {
	entry, err := withoutScheme(text)
	if err != nil {
		return destination{}, err
	}
	var d destination
	host := entry
	if parts := hostAndPort.FindStringSubmatch(entry); parts != nil { // Otherwise it can only be IPv6.
		host = parts[1] + parts[2]
		port, err := strconv.ParseUint(parts[3], 10, 16)
		if parts[3] != "" && (err != nil || port == 0) {
			return d, fmt.Errorf("%q has no valid port: give one from 1 to 65535, in an entry for each port", text)
		}
		d.Port = uint16(port)
	}
	d.Range = parseRange(host)
	if d.Range.IsValid() {
		return d, nil
	}

	base, isWildcard := strings.CutPrefix(host, "*.")
	name, err := nameToASCII.ToASCII(base)
	name = strings.TrimSuffix(name, ".")
	site, _, hasPath := strings.Cut(entry, "/")
	switch {
	case hasPath && plainName.MatchString(strings.ToLower(site)):
		return d, fmt.Errorf("%q has a path, and only a whole host can be allowed: write %s", text, site)
	case err != nil || !plainName.MatchString(name) || len(name) > 253:
		return d, fmt.Errorf("%q is not a host: write one like api.github.com, *.python.org, localhost:8000 or 10.0.0.0/8, or use none, web or all", text)
	case isWildcard:
		name = "*." + name
	case d.Port == 0 && name != "localhost" && !strings.Contains(name, "."): // It is more likely a slip, such as "off".
		return d, fmt.Errorf("%q is not a network: use none, web or all, or for a host of that name give its port, as in %s:443", text, name)
	}
	d.Name = name
	return d, nil
}

// withoutScheme turns the URL of a site into an entry. Any other text stays as it is.
func withoutScheme(text string) (string, error) {
	if !strings.Contains(text, "://") {
		return text, nil
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Host == "":
		return "", errors.New("a URL in the list names no host: write the host alone, such as api.github.com")
	case u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "":
		return "", fmt.Errorf("the URL of %s has a path or a login, and only a whole host can be allowed: write %[1]s", u.Host)
	case u.Port() == "" && u.Scheme != "http" && u.Scheme != "https":
		return "", fmt.Errorf("%q has no port: write %s:PORT", text, u.Host)
	}
	return u.Host, nil
}

// parseRange returns the zero value for what is neither an address nor a range.
func parseRange(text string) netip.Prefix {
	block, err := netip.ParsePrefix(text)
	if err != nil {
		address, _ := netip.ParseAddr(text)
		block = netip.PrefixFrom(address, address.BitLen())
	}
	if block.Addr().Is4In6() {
		block = netip.PrefixFrom(block.Addr().Unmap(), block.Bits()-96)
	}
	return block.Masked()
}

// A networkPolicy is what the supervisor holds cells to. The runner never sees it, as it can hold a login.
type networkPolicy struct {
	Web         bool          `json:"web"`
	Entries     []destination `json:"entries"` // each with a port
	Description string        `json:"description"`
	Proxies     proxies       `json:"proxies"`
	// Journal is the file of the connections that no outcome has reported yet.
	Journal string `json:"journal"`
}

// proxies are those in the worker's environment. They serve only the names of a list, because a proxy resolves
// names by itself, and would lead "web" into the private network.
type proxies struct {
	HTTP  *proxy `json:"http"`
	HTTPS *proxy `json:"https"`
	No    string `json:"no"`
}

type proxy struct {
	Host  string `json:"host"`
	Port  int    `json:"port"`
	Login string `json:"login"`
}

// Network returns what this workbench's cells may connect to.
func (w *Workbench) Network() Network {
	if !w.Confined() {
		return NetworkAll
	}
	return w.config.Sandbox.withDefaults().Network
}

func (w *Workbench) networkPolicy(workspace string) (*networkPolicy, error) {
	p, err := w.Network().policy()
	if err != nil {
		return nil, err
	}
	p.Journal = w.layout.connections(workspace)
	return p, os.MkdirAll(filepath.Dir(p.Journal), 0o700)
}

func (n Network) policy() (*networkPolicy, error) {
	n, err := ParseNetwork(string(n))
	if err != nil {
		return nil, refusef("network: %v", err)
	}
	p := &networkPolicy{Web: n.hasWeb(), Description: n.Describe()}
	for _, text := range splitNetwork(string(n)) {
		if Network(text).isWord() {
			continue
		}
		d, _ := parseDestination(text) // ParseNetwork has checked it.
		if d.Port == 0 {
			p.Entries = append(p.Entries, destination{d.Name, d.Range, 80})
			d.Port = 443
		}
		p.Entries = append(p.Entries, d)
	}
	env := n.proxyVariables()
	plain, errPlain := parseProxy("HTTP_PROXY", env.HTTPProxy)
	secure, errSecure := parseProxy("HTTPS_PROXY", env.HTTPSProxy)
	p.Proxies = proxies{HTTP: plain, HTTPS: secure, No: env.NoProxy}
	return p, cmp.Or(errPlain, errSecure)
}

// proxyVariables is empty unless the network lists the name of another machine.
func (n Network) proxyVariables() httpproxy.Config {
	for _, text := range splitNetwork(string(n)) {
		if d, _ := parseDestination(text); d.Name != "" && d.Name != "localhost" {
			return *httpproxy.FromEnvironment()
		}
	}
	return httpproxy.Config{}
}

func parseProxy(variable, text string) (*proxy, error) {
	if text == "" {
		return nil, nil //nolint:nilnil // Having no proxy is no error.
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" || u.Hostname() == "" {
		return nil, refusef("a list of hosts can use only a proxy like http://HOST:PORT: change %s, or unset it", variable)
	}
	p := &proxy{Host: u.Hostname()}
	p.Port, _ = strconv.Atoi(cmp.Or(u.Port(), "80")) // Parse has seen that it is digits.
	if u.User != nil {
		password, _ := u.User.Password()
		p.Login = u.User.Username() + ":" + password
	}
	return p, nil
}

// A Connection is a host that a cell or one of its processes tried to reach.
type Connection struct {
	Host string `json:"host"`
	// Port is 0 for a name that was only looked up.
	Port int `json:"port,omitempty"`
	// Status is "reached", "refused" by the sandbox, or "failed" although allowed.
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

func (c Connection) printable() Connection {
	c.Reason = printable(c.Reason) // It can quote a proxy.
	return c
}

// UnreportedConnections returns those that a workspace's processes have tried on this host since its last cell. The
// next cell's outcome has them too.
func (w *Workbench) UnreportedConnections(workspace string) (tried []Connection) {
	journal, _ := os.ReadFile(w.layout.connections(workspace)) // With no connections there is no file.
	for line := range bytes.Lines(journal) {
		var c Connection
		if json.Unmarshal(line, &c) == nil { // A full disk can cut a line short.
			tried = append(tried, c.printable())
		}
	}
	return tried
}
