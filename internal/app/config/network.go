package config

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/kernel"
)

// network is a profile's: a word, or a list of hosts.
type network kernel.Network

func (n *network) UnmarshalYAML(node *yaml.Node) error {
	entries, err := texts(node)
	if err != nil {
		return err
	}
	parsed, err := kernel.ParseNetwork(entries...)
	*n = network(parsed)
	return err
}

// networkFlag adds up the hosts that it is given.
type networkFlag struct {
	target *kernel.Network
	given  []string
}

func networkFlagOf(target *kernel.Network) *networkFlag {
	*target = kernel.NetworkNone
	return &networkFlag{target: target}
}

func (f *networkFlag) Type() string       { return "hosts" }
func (f *networkFlag) String() string     { return string(*f.target) }
func (f *networkFlag) GetSlice() []string { return []string{f.String()} }

func (f *networkFlag) Set(text string) error {
	added, err := kernel.ParseNetwork(text)
	if err != nil {
		return err
	}
	words := []kernel.Network{kernel.NetworkNone, kernel.NetworkWeb, kernel.NetworkAll}
	if slices.Contains(words, added) && slices.Contains(words, *f.target) { // Of two words the later wins, as with any choice.
		f.given = nil
	}
	f.given = append(f.given, text)
	*f.target, err = kernel.ParseNetwork(f.given...)
	return err
}
