// Package seal encrypts all that a Temporal client would leave readable in a history: inputs, results,
// signals, memos, summaries and the messages of failures. Ids and search attributes stay readable.
//
// It works on the client's connection, so workflows and data converters see only plain payloads.
// Read the keys with [Parse], and give [Keys.DialOption] to the client of every worker and of every starter.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/proto"
)

const (
	keyBytes = 32
	maxKeys  = 16

	// These name the metadata of a sealed payload, and so are stored in histories.
	encoding   = "binary/dormouse-aes-gcm"
	metadataID = "encryption-key-id"
)

// Keys are AES-256-GCM keys. The first seals, and each opens what it has sealed. The zero value seals
// nothing, and refuses to pass a sealed payload off as a plain one.
//
// Keys is a [converter.PayloadCodec] for the sake of codec servers and of tools that read histories.
type Keys struct{ keys []key }

type key struct {
	id   string
	aead cipher.AEAD
}

// Parse reads 1 to 16 keys of 32 bytes, each in base64 or hex, with commas or white space between
// them. A # starts a comment. No error quotes the text.
func Parse(text string) (Keys, error) {
	var words []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.FieldsFunc(line, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	}
	if len(words) == 0 {
		return Keys{}, errors.New("it holds no key: make one with `openssl rand -base64 32`")
	} else if len(words) > maxKeys {
		return Keys{}, fmt.Errorf("it holds %d keys, and the limit is %d: drop those that no history needs", len(words), maxKeys)
	}
	var k Keys
	for i, word := range words {
		parsed, err := parseKey(word)
		if err != nil {
			return Keys{}, fmt.Errorf("key %d: %w", i+1, err)
		}
		k.keys = append(k.keys, parsed)
	}
	return k, nil
}

func parseKey(word string) (key, error) {
	secret, err := hex.DecodeString(word)
	if err != nil {
		secret, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(word))
	}
	if err != nil || len(secret) != keyBytes {
		return key{}, fmt.Errorf("it is not %d bytes in base64 or hex: make one with `openssl rand -base64 32`", keyBytes)
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return key{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	// An id that comes from the key cannot be given to another key by mistake.
	sum := sha256.Sum256(append([]byte("dormouse payload key\x00"), secret...))
	return key{hex.EncodeToString(sum[:6]), aead}, err
}

// IDs names the keys in order. An id is no secret: each sealed payload shows its key's.
func (k Keys) IDs() (ids []string) {
	for _, key := range k.keys {
		ids = append(ids, key.id)
	}
	return ids
}

// Encode seals each payload whole, its metadata too.
func (k Keys) Encode(payloads []*common.Payload) ([]*common.Payload, error) {
	if len(k.keys) == 0 {
		return payloads, nil
	}
	key, sealed := k.keys[0], make([]*common.Payload, len(payloads))
	for i, payload := range payloads {
		plain, err := proto.Marshal(payload)
		if err != nil {
			return nil, fmt.Errorf("encrypt a payload: %w", err)
		}
		sealed[i] = &common.Payload{
			Metadata: map[string][]byte{converter.MetadataEncoding: []byte(encoding), metadataID: []byte(key.id)},
			Data:     key.aead.Seal(nil, nil, plain, nil),
		}
	}
	return sealed, nil
}

// Decode opens the sealed payloads, and passes the others on as they are.
func (k Keys) Decode(payloads []*common.Payload) (opened []*common.Payload, err error) {
	opened = slices.Clone(payloads)
	for i, payload := range payloads {
		if string(payload.GetMetadata()[converter.MetadataEncoding]) != encoding {
			continue
		}
		opened[i], err = k.open(payload)
		if err != nil {
			return nil, err
		}
	}
	return opened, nil
}

func (k Keys) open(sealed *common.Payload) (*common.Payload, error) {
	id := string(sealed.GetMetadata()[metadataID])
	i := slices.Index(k.IDs(), id)
	if i < 0 {
		return nil, fmt.Errorf("a payload is encrypted with key %.12q, which this process lacks: "+
			"add that key to DORMOUSE_PAYLOAD_KEY or --payload-key-file, or in Go to the client's seal.Keys", id)
	}
	payload := new(common.Payload)
	plain, err := k.keys[i].aead.Open(nil, nil, sealed.GetData(), nil)
	if err == nil {
		err = proto.Unmarshal(plain, payload)
	}
	if err != nil {
		return nil, fmt.Errorf("a payload that key %q encrypted is damaged: %w: reset the workflow to before it, or terminate it", id, err)
	}
	return payload, nil
}
