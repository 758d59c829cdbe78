package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const profiles = `
[profile.default]
address = "work:7233"
namespace = "payments"
api_key = "work-key"

[profile.cloud]
address = "${namespace}.cloud:7233"
namespace = "agents"
api_key = "cloud-key"
`

type variables = map[string]string

// useProfiles hides the developer's own Temporal settings, and returns the file of profiles.
func useProfiles(t *testing.T, text string) string {
	t.Helper()
	for _, entry := range os.Environ() {
		if key, _, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "TEMPORAL_") {
			t.Setenv(key, "")
		}
	}
	file := filepath.Join(newHome(t), "temporal.toml")
	t.Setenv("TEMPORAL_CONFIG_FILE", file)
	if text != "" {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	}
	return file
}

func TestTheTemporalCLIsSettingsApplyOnlyWhereTheyAreMeant(t *testing.T) {
	exported := variables{"TEMPORAL_ADDRESS": "env:7233", "TEMPORAL_NAMESPACE": "env", "TEMPORAL_API_KEY": "env-key\n"}
	for name, c := range map[string]struct {
		profiles, args string
		env            variables
		worker         bool
		want           string // address, namespace and API key
	}{
		"variables leave the embedded engine be":  {env: exported, want: " default "},
		"so do profiles":                          {profiles: profiles, env: variables{"TEMPORAL_PROFILE": "cloud"}, want: " default "},
		"so does a broken file":                   {profiles: "[", want: " default "},
		"a worker follows the variables":          {env: exported, worker: true, want: "env:7233 env env-key"},
		"a worker follows TEMPORAL_PROFILE":       {profiles: profiles, env: variables{"TEMPORAL_PROFILE": "cloud"}, worker: true, want: "agents.cloud:7233 agents cloud-key"},
		"a profile by name":                       {profiles: profiles, args: "--profile cloud", want: "agents.cloud:7233 agents cloud-key"},
		"the default profile needs no file":       {args: "--profile default", env: exported, want: "env:7233 env env-key"},
		"variables beat a profile":                {profiles: profiles, args: "--profile cloud", env: exported, want: "env:7233 env env-key"},
		"our flags beat both":                     {profiles: profiles, args: "--profile cloud --address own:1 --namespace own", env: exported, want: "own:1 own env-key"},
		"an empty address is the embedded engine": {profiles: profiles, args: "--profile cloud --address=", want: " default "},
		"an address gets its own credentials":     {profiles: profiles, args: "--address work:7233", want: "work:7233 payments work-key"},
		"and those that name no address":          {args: "--address own:1", env: variables{"TEMPORAL_API_KEY": "k"}, want: "own:1 default k"},
		"but not another server's":                {profiles: profiles, args: "--address own:1", want: "own:1 default "},
		"a namespace alone moves nobody":          {args: "--address own:1", env: variables{"TEMPORAL_NAMESPACE": "env"}, want: "own:1 default "},
		"a broken file spares a plain connection": {profiles: "[", args: "--address own:1", want: "own:1 default "},
	} {
		t.Run(name, func(t *testing.T) {
			useProfiles(t, c.profiles)
			s, _, err := given{args: strings.Fields(c.args), env: c.env}.load(t)
			require.NoError(t, err)
			if c.worker {
				require.NoError(t, s.FollowTemporalCLI())
			}
			assert.Equal(t, c.want, s.Address+" "+s.Namespace+" "+s.Temporal.Profile.APIKey)
		})
	}
}

func TestBadConnectionSettingsAreRefusedAndNoSecretIsQuoted(t *testing.T) {
	for _, c := range []struct {
		profiles, args string
		env            variables
		want           string
	}{
		{profiles: profiles, args: "--profile support", want: `no Temporal profile "support"`},
		{args: "--profile default", want: "has no address"},
		{args: "--profile default", env: variables{"TEMPORAL_ADDRESS": "cloud"}, want: "use HOST:PORT"},
		{profiles: profiles, args: "--profile cloud --port 1", want: "--profile names an outside one"},
		{profiles: "[profile.default]\napi_key = hunter", args: "--profile default", want: "fix line 2"},
		{profiles: profiles, args: "--profile cloud", env: variables{"TEMPORAL_API_KEY": "hunter\nhunter"}, want: "has a line break"},
		{env: variables{"DORMOUSE_PAYLOAD_KEY": "hunter"}, want: "DORMOUSE_PAYLOAD_KEY: key 1"},
		{args: "--payload-key-file hunter", want: "--payload-key-file: no such file"},
		{args: "--payload-key-file a", env: variables{"DORMOUSE_PAYLOAD_KEY": "hunter"}, want: "keep one of them"},
	} {
		t.Run(c.want, func(t *testing.T) {
			useProfiles(t, c.profiles)
			_, _, err := given{args: strings.Fields(c.args), env: c.env}.load(t)
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "hunter")
		})
	}
}

func TestFilesWithCredentialsAreHiddenFromCells(t *testing.T) {
	file := useProfiles(t, profiles)
	keys := filepath.Join(t.TempDir(), "keys")
	require.NoError(t, os.WriteFile(keys, []byte(strings.Repeat("ab", 32)), 0o600))
	s, _, err := given{args: []string{"--profile=cloud", "--payload-key-file", keys}, env: variables{"TEMPORAL_TLS_KEY": "/certs/client.key"}}.load(t)
	require.NoError(t, err)
	assert.Subset(t, s.Sandbox().Hide, []string{file, keys, "/certs/client.key"})
	assert.Len(t, s.PayloadKeys.IDs(), 1)
}
