package secret_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
)

func TestKeysInAProgramsSettingsAreFound(t *testing.T) {
	assert.Empty(t, secret.InSetting("DATA", "/srv/data"))
	assert.Equal(t, []string{"/9jK+base64"}, secret.InSetting("AWS_SECRET_ACCESS_KEY", "/9jK+base64"))
	assert.Contains(t, secret.InSetting("DATABASE_URL", "postgres://app:hunter22@db/shop"), "hunter22")
	assert.Contains(t, secret.InSetting("HEADERS", `{"Authorization": "Bearer ntn_123"}`), "ntn_123")
	assert.Equal(t, []string{"one", "two", "three", "four"}, secret.InArguments([]string{
		"--api-key", "one", "--token=two", "redis://:three@cache", "-e", "API_KEY=four", "-e", "GITHUB_TOKEN", "an-image", "--no-token", "--region", "eu",
	}))
}
