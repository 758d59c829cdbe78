package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/seal"
)

const (
	payloadKeyVariable = "DORMOUSE_PAYLOAD_KEY"
	maxKeyFileSize     = 64 << 10
)

// Temporal is how to get into an outside Temporal. It is empty for the embedded one.
type Temporal struct {
	// Profile is the part of the Temporal CLI's settings that applies. It has credentials in it.
	Profile envconfig.ClientConfigProfile
	// Unused says why those settings were left out, for the error of a connection that fails.
	Unused string
}

// loadTemporal reads the Temporal CLI's variables and profiles. They may be meant for other work, so
// on their own they never lead away from the embedded engine, and no credential goes to a server
// other than the one that it was given with.
func (s *Settings) loadTemporal() error {
	switch {
	case s.Address == "" && (s.profile == "" || s.Given("address")):
		return nil
	case s.profile != "":
		profile, err := s.readProfile(s.profile)
		if err == nil {
			err = s.adoptProfile(profile, s.Source("profile"))
		}
		if err == nil && s.Address == "" {
			err = errors.New("the Temporal profile has no address: give it one, or set TEMPORAL_ADDRESS or --address")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.Source("profile"), err)
		}
		return nil
	}
	switch profile, err := s.readProfile(os.Getenv("TEMPORAL_PROFILE")); {
	case err != nil:
		s.Temporal.Unused = err.Error()
	case profile.TLS == nil && profile.APIKey == "" && len(profile.GRPCMeta) == 0:
	case profile.Address != "" && !strings.EqualFold(s.addressOf(profile), s.Address):
		s.Temporal.Unused = fmt.Sprintf("they are for %s: to use them all the same, add --profile %s",
			profile.Address, cmp.Or(os.Getenv("TEMPORAL_PROFILE"), envconfig.DefaultConfigFileProfile))
	default:
		return s.adoptProfile(profile, "")
	}
	return nil
}

// FollowTemporalCLI takes the Temporal that the CLI would use, if its settings name one and ours do
// not. It is for a command that has no embedded engine to fall back on.
func (s *Settings) FollowTemporalCLI() error {
	if s.Address != "" || s.Given("address") {
		return nil
	}
	profile, err := s.readProfile(os.Getenv("TEMPORAL_PROFILE"))
	if err != nil || profile.Address == "" {
		return err
	}
	return s.adoptProfile(profile, "TEMPORAL_ADDRESS or the Temporal profile")
}

// adoptProfile fills in the address and the namespace, unless they are given.
func (s *Settings) adoptProfile(profile envconfig.ClientConfigProfile, source string) error {
	if s.Address == "" && profile.Address != "" {
		if err := s.all.Lookup("address").Value.Set(s.addressOf(profile)); err != nil {
			return fmt.Errorf("TEMPORAL_ADDRESS or the Temporal profile: %w", err)
		}
		s.sources["address"] = source
	}
	s.Namespace = s.namespaceOf(profile)
	s.Temporal.Profile = profile
	return nil
}

func (s *Settings) namespaceOf(profile envconfig.ClientConfigProfile) string {
	if s.Given("namespace") {
		return s.Namespace
	}
	return cmp.Or(profile.Namespace, s.Namespace)
}

func (s *Settings) addressOf(profile envconfig.ClientConfigProfile) string {
	return strings.ReplaceAll(profile.Address, "${namespace}", s.namespaceOf(profile))
}

var tomlLine = regexp.MustCompile(`line \d+`)

// readProfile lays the variables over a profile, and hides the files with secrets from cells. The
// default profile need not exist.
func (s *Settings) readProfile(name string) (profile envconfig.ClientConfigProfile, _ error) {
	file := cmp.Or(os.Getenv("TEMPORAL_CONFIG_FILE"), envconfig.DefaultConfigFilePath())
	text, err := textfile.Read(file, maxFileSize)
	if err == nil {
		s.hide(file)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return profile, fmt.Errorf("read the Temporal CLI's profiles: %w: check TEMPORAL_CONFIG_FILE", err)
	}
	var all envconfig.ClientConfig
	if err := all.FromTOML(text, envconfig.ClientConfigFromTOMLOptions{}); err != nil {
		// The parser's own words are left out, as they may quote a key.
		return profile, fmt.Errorf("%s is not a valid file of Temporal profiles: fix %s", file, cmp.Or(tomlLine.FindString(err.Error()), "it"))
	}
	name = cmp.Or(name, envconfig.DefaultConfigFileProfile)
	if found := all.Profiles[name]; found != nil {
		profile = *found
	} else if name != envconfig.DefaultConfigFileProfile {
		return profile, fmt.Errorf("%s has no Temporal profile %q: add it with `temporal config set`, or for an agent's profile use --agent", file, name)
	}
	err = profile.ApplyEnvVars(cliVariables{envconfig.EnvLookupOS})
	profile.APIKey = strings.TrimSpace(profile.APIKey) // A mounted secret tends to end in a newline.
	// With such a character in it, gRPC would fail as if Temporal were down.
	if strings.ContainsFunc(profile.APIKey, func(r rune) bool { return r < ' ' || r > '~' }) {
		return profile, errors.New("the Temporal API key has a line break or a character that is not ASCII: copy it again into TEMPORAL_API_KEY, or the profile's api_key")
	}
	if profile.TLS != nil {
		s.hide(profile.TLS.ClientKeyPath)
	}
	return profile, err
}

// cliVariables adds the older names that the Temporal CLI still reads, and which win there too. As
// with our own variables, an empty one is unset.
type cliVariables struct{ envconfig.EnvLookup }

var olderNames = map[string]string{
	"TEMPORAL_TLS_CLIENT_CERT_PATH":    "TEMPORAL_TLS_CERT",
	"TEMPORAL_TLS_CLIENT_CERT_DATA":    "TEMPORAL_TLS_CERT_DATA",
	"TEMPORAL_TLS_CLIENT_KEY_PATH":     "TEMPORAL_TLS_KEY",
	"TEMPORAL_TLS_CLIENT_KEY_DATA":     "TEMPORAL_TLS_KEY_DATA",
	"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "TEMPORAL_TLS_CA",
	"TEMPORAL_TLS_SERVER_CA_CERT_DATA": "TEMPORAL_TLS_CA_DATA",
}

func (cliVariables) LookupEnv(name string) (string, bool) {
	value := cmp.Or(os.Getenv(olderNames[name]), os.Getenv(name))
	return value, value != ""
}

func (s *Settings) hide(file string) {
	if path, err := filepath.Abs(file); err == nil && file != "" {
		s.Secrets = append(s.Secrets, path)
	}
}

// loadPayloadKeys has no flag for the keys themselves, since every user can read a command line.
func (s *Settings) loadPayloadKeys() (err error) {
	text, source := os.Getenv(payloadKeyVariable), payloadKeyVariable
	switch {
	case s.payloadKeyFile == "" && text == "":
		return nil
	case s.payloadKeyFile != "" && text != "":
		return fmt.Errorf("%s and %s both give payload keys: keep one of them", source, s.Source("payload-key-file"))
	case s.payloadKeyFile != "":
		source = s.Source("payload-key-file")
		data, err := textfile.Read(s.payloadKeyFile, maxKeyFileSize)
		if bad, ok := errors.AsType[*fs.PathError](err); ok {
			err = bad.Err // The path may be the key itself, so it is not shown.
		}
		if err != nil {
			return fmt.Errorf("%s: %w: name a file that holds the keys", source, err)
		}
		text = string(data)
		s.hide(s.payloadKeyFile)
	}
	s.PayloadKeys, err = seal.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}
