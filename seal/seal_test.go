package seal_test

import (
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/seal"
)

var (
	secret   = []byte(strings.Repeat("\xfb\xff", 16))
	old      = base64.StdEncoding.EncodeToString(secret)
	current  = strings.Repeat("ab", 32)
	greeting = &common.Payload{Metadata: map[string][]byte{"encoding": []byte("json/plain")}, Data: []byte(`"hello"`)}
)

func parse(t *testing.T, text string) seal.Keys {
	t.Helper()
	keys, err := seal.Parse(text)
	require.NoError(t, err)
	return keys
}

func sealed(t *testing.T, keys string) *common.Payload {
	t.Helper()
	payloads, err := parse(t, keys).Encode([]*common.Payload{greeting})
	require.NoError(t, err)
	return payloads[0]
}

func TestAKeyIsTheSameHoweverItIsWritten(t *testing.T) {
	want := parse(t, old).IDs()
	for _, text := range []string{hex.EncodeToString(secret), base64.RawURLEncoding.EncodeToString(secret), "# May, 2026\r\n " + old + " # ours\r\n"} {
		assert.Equal(t, want, parse(t, text).IDs(), text)
	}
}

func TestBadKeysAreRefusedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"# none\n":                  "holds no key",
		old + ",hunter2":            "key 2: it is not 32 bytes",
		current[:32]:                "key 1: it is not 32 bytes",
		strings.Repeat(old+" ", 17): "the limit is 16",
	} {
		_, err := seal.Parse(text)
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, `hunter2|abab|\+//`, err.Error())
	}
}

func TestTheFirstKeySealsAndAllOpen(t *testing.T) {
	both := current + "," + old
	fresh := sealed(t, both)
	assert.NotContains(t, fresh.String(), "hello")
	assert.NotEqual(t, fresh.GetData(), sealed(t, both).GetData(), "each has its own nonce")

	opened, err := parse(t, both).Decode([]*common.Payload{fresh, sealed(t, old), greeting})
	require.NoError(t, err)
	require.Len(t, opened, 3)
	for _, payload := range opened {
		assert.True(t, proto.Equal(greeting, payload), payload)
	}
	for _, lacking := range []seal.Keys{{}, parse(t, old)} {
		_, err = lacking.Decode([]*common.Payload{fresh})
		assert.ErrorContains(t, err, parse(t, current).IDs()[0]+`", which this process lacks`)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	flipped, cut := sealed(t, old), sealed(t, old)
	flipped.Data[20] ^= 1
	cut.Data = cut.Data[:3]
	for _, payload := range []*common.Payload{flipped, cut} {
		_, err := parse(t, old).Decode([]*common.Payload{payload})
		assert.ErrorContains(t, err, "is damaged")
	}
}

// Histories outlive releases, so neither the id nor the format may change.
func TestAStoredPayloadStillOpens(t *testing.T) {
	data, err := hex.DecodeString("08ee993492ee67e30c19b5c620bd7b293da3929dd4ae3f9033f30d701745e59ab7b21a9956f40bf79e8da30c618bb1bddd20af303e33c1b493325d0105")
	require.NoError(t, err)
	opened, err := parse(t, current).Decode([]*common.Payload{{
		Metadata: map[string][]byte{"encoding": []byte("binary/dormouse-aes-gcm"), "encryption-key-id": []byte("e7ff6e6c353f")},
		Data:     data,
	}})
	require.NoError(t, err)
	assert.True(t, proto.Equal(greeting, opened[0]), opened)
}
