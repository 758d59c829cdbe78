package scoped_test

import (
	"encoding/base64"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/scoped"
)

var (
	key   = scoped.NewKey("the-token-of-the-API")
	now   = time.Unix(1_800_000_000, 0)
	scope = scoped.Scope{
		Session: "ana's/é", Mark: "m", Agent: "shop", Context: api.NewContext(map[string]string{"customer": "<number 7>"}),
		ExpiresAt: now.Add(time.Minute),
	}
)

func TestTokenOpensWithTheSameSecretUntilItExpires(t *testing.T) {
	sealed, err := key.Seal(scope)
	require.NoError(t, err)
	assert.Equal(t, url.QueryEscape(sealed), sealed)

	opened, err := scoped.NewKey("the-token-of-the-API").Open(sealed, now)
	require.NoError(t, err)
	assert.Equal(t, scope, opened)

	_, err = key.Open(sealed, scope.ExpiresAt)
	assert.ErrorIs(t, err, scoped.ErrExpired)
	_, err = scoped.NewKey("the-next-token-of-the-API").Open(sealed, now)
	assert.ErrorIs(t, err, scoped.ErrWrong)
}

func TestTokenCanBeNeitherReadNorChanged(t *testing.T) {
	sealed, err := key.Seal(scope)
	require.NoError(t, err)
	parts := strings.Split(strings.TrimPrefix(sealed, "dormouse_"), ".")
	for i, part := range parts {
		data, err := base64.RawURLEncoding.DecodeString(part)
		require.NoError(t, err)
		assert.NotContains(t, string(data), "customer")
		for at := range data {
			data[at] ^= 1
			parts[i] = base64.RawURLEncoding.EncodeToString(data)
			_, err := key.Open("dormouse_"+strings.Join(parts, "."), now)
			assert.ErrorIs(t, err, scoped.ErrWrong, "byte %d of part %d", at, i)
			data[at] ^= 1
		}
		parts[i] = part
	}
	for _, wrong := range []string{"", "dormouse_....", sealed[:len(sealed)/2], "dormouse_eyJhbGciOiJub25lIn0.eyJzZXNzaW9uIjoiYSJ9."} {
		_, err := key.Open(wrong, now)
		assert.ErrorIs(t, err, scoped.ErrWrong, wrong)
	}
}
