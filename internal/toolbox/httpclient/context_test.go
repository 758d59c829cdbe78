package httpclient_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools/service"
)

// echoed sends one header with a customer in it, to a service that answers with a text and then that header.
func echoed(t *testing.T, name, written, customer, text string) (string, error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, text, r.Header.Get(name)) }))
	defer server.Close()
	client, err := httpclient.New(service.Service{BaseURL: server.URL, Headers: map[string]string{name: written}})
	require.NoError(t, err)
	context := map[string]string{"customer": customer, "other": "expanded twice"}
	response, err := client.Do(t.Context(), httpclient.Request{Method: http.MethodGet, Context: context})
	assert.Equal(t, err != nil, client.CheckContext(context) != nil)
	if err != nil {
		return "", err
	}
	return *response.Text, nil
}

func TestAValueOfTheContextArrivesAsItIs(t *testing.T) {
	for _, customer := range []string{"ana", "Ana Díaz 日本", "${context.other} ${HOME} $1", `O'Brien, "Inc"; a=b`, "a%20b"} {
		got, err := echoed(t, "X-Customer", "${context.customer}", customer, "")
		require.NoError(t, err)
		assert.Equal(t, customer, got)
	}
}

func TestAValueThatAHeaderWouldChangeIsNotSentNorQuoted(t *testing.T) {
	for _, c := range []struct{ written, customer, want string }{
		{"${context.customer}", "zed\r\nX-Admin: 1", "line break"},
		{"${context.customer}", "zed\x00", "control character"},
		{"${context.customer}", " zed", "starts or ends with a space"},
		{"${context.customer}", "zed\u00a0", "starts or ends with a space"},
		{"${context.customer}", "", "is empty"},
		{"role=guest; user=${context.customer}", "zed; role=admin", "end its part"},
		{`Name "${context.customer}"`, `zed" admin "`, "end its part"},
	} {
		_, err := echoed(t, "X-Customer", c.written, c.customer, "")
		require.ErrorContains(t, err, c.want)
		assert.NotErrorIs(t, err, httpclient.ErrUnknown)
		assert.NotContains(t, err.Error(), "zed")
	}
}

func TestAKeyBesideTheContextIsHiddenAndTheContextIsNot(t *testing.T) {
	const text = "user customer secretkey: "
	for _, c := range []struct{ name, written, want string }{
		{"Authorization", "Bearer ${context.customer}", text + "Bearer a-long-name"},
		{"X-Auth-As", "customer:${context.customer}", text + "customer:a-long-name"},
		{"Authorization", "Bearer secretkey:${context.customer}", "user customer [hidden]: Bearer [hidden]:a-long-name"},
		{"Cookie", "user=${context.customer}; sid=secretkey", "user customer [hidden]: user=a-long-name; [hidden]"},
	} {
		got, err := echoed(t, c.name, c.written, "a-long-name", text)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestAReferenceThatCouldNotBeFilledIsRefused(t *testing.T) {
	for want, s := range map[string]service.Service{
		"only in the value": {BaseURL: "https://example.com/${context.customer}"},
		"not whole":         {BaseURL: "https://example.com", Headers: map[string]string{"A": "${context.customer"}},
		"cannot be a key":   {BaseURL: "https://example.com", Headers: map[string]string{"A": "${context.}"}},
		"header Host":       {BaseURL: "https://example.com", Headers: map[string]string{"host": "${context.customer}"}},
	} {
		assert.ErrorContains(t, httpclient.Validate(s), want)
	}
}
