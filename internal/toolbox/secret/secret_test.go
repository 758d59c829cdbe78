package secret_test

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
)

var redactor = secret.NewRedactor("http://ann:pa%2Fss@127.0.0.1/?key=q%2B1%2Fx%26y&format=json&api-version=2024-01-01", map[string]string{
	"Authorization": "Bearer tok/en-1",
	"Cookie":        "theme=x; session=c00kie-c00kie",
	"X-Account":     "4242424242",
	"X-Debug":       "true",
	"Accept":        "application/json",
})

func TestSecretsAreHiddenInEachSpellingAndSettingsAreNot(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("ann:pa/ss"))
	for text, want := range map[string]string{
		"Bearer tok/en-1":                               "Bearer [hidden]",
		`tok%2Fen-1 tok\/en-1`:                          "[hidden] [hidden]",
		"q+1/x&y q%2B1%2Fx%26y q+1/x&amp;y q%2B1/x%26y": "[hidden] [hidden] [hidden] [hidden]",
		"Basic " + basic + " pa/ss":                     "Basic [hidden] [hidden]",
		"id c00kie-c00kie":                              "id [hidden]",
		"ann: true, application/json of 2024-01-01":     "ann: true, application/json of 2024-01-01",
	} {
		assert.Equal(t, want, redactor.Text(text))
	}
}

func TestJSONStaysAsWrittenButForItsSecrets(t *testing.T) {
	for value, want := range map[string]string{
		`{"z": [1.50, 12345678901234567890, true, "\"\\"], "a": null}`: `{"z": [1.50, 12345678901234567890, true, "\"\\"], "a": null}`,
		`{"\u0074ok\/en-1": "is tok\u002fen-1"}`:                       `{"[hidden]": "is [hidden]"}`,
		`[4242424242,-4242424242e3]`:                                   `["[hidden]","-[hidden]e3"]`,
		"\"\xff\"":                                                     "\"\uFFFD\"",
	} {
		assert.Equal(t, want, string(redactor.JSON([]byte(value))))
	}
}

func TestKeysInAProgramsSettingsAreFound(t *testing.T) {
	assert.Empty(t, secret.InSetting("DATA", "/srv/data"))
	assert.Equal(t, []string{"/9jK+base64"}, secret.InSetting("AWS_SECRET_ACCESS_KEY", "/9jK+base64"))
	assert.Contains(t, secret.InSetting("DATABASE_URL", "postgres://app:hunter22@db/shop"), "hunter22")
	assert.Contains(t, secret.InSetting("HEADERS", `{"Authorization": "Bearer ntn_123"}`), "ntn_123")
	assert.Equal(t, []string{"one", "two", "three", "four"}, secret.InArguments([]string{
		"--api-key", "one", "--token=two", "redis://:three@cache", "-e", "API_KEY=four", "-e", "GITHUB_TOKEN", "an-image", "--no-token", "--region", "eu",
	}))
}
