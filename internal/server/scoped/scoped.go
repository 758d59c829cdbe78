// Package scoped makes and reads the short-lived tokens that open one session or one hold. It keeps nothing,
// and does not know what a token's holder may do.
//
// A token is a JWT that is encrypted as well as authenticated, since it holds a context that its holder may
// not read. Its key comes from the API's token, so every worker accepts it until that one is changed.
package scoped

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/dormouse/dormouse/api"
)

// LinkLife is how long the token in a webhook's link lasts, and the longest that any does.
const LinkLife = 7 * 24 * time.Hour

// prefix begins each token.
const prefix = "dormouse_"

// stretching is how many rounds of PBKDF2 make the key. Whoever holds a token can test guesses at the
// API's token against it, and this makes each guess slow.
const stretching = 600_000

// The reasons for which [Key.Open] refuses a token.
var (
	ErrWrong   = errors.New("the token is wrong")
	ErrExpired = errors.New("the token has expired")
)

// Scope is what a token opens: a session or a hold.
type Scope struct {
	Hold    string `json:"hold,omitempty"`
	Session string `json:"session,omitempty"`
	// Mark is what the session must bear, which a later one of the same name does not.
	Mark string `json:"mark,omitempty"`
	// Agent and Context go with each message that is sent with the token.
	Agent   string      `json:"agent,omitempty"`
	Context api.Context `json:"context,omitempty"`

	ExpiresAt time.Time `json:"-"`
}

// Key makes and reads tokens. It is safe for concurrent use.
type Key struct{ bytes func() ([]byte, error) }

// NewKey returns the key that goes with the API's token. The work of making it is left for its first use.
func NewKey(secret string) *Key {
	return &Key{sync.OnceValues(func() ([]byte, error) {
		return pbkdf2.Key(sha256.New, secret, []byte("dormouse: tokens for a session or a hold"), stretching, 32)
	})}
}

// Seal returns a token for a scope. It has only characters that a URL may hold as they are.
func (k *Key) Seal(scope Scope) (string, error) {
	key, err := k.bytes()
	if err != nil {
		return "", fmt.Errorf("make the tokens' key: %w", err)
	}
	encrypter, err := jose.NewEncrypter(jose.A256GCM, jose.Recipient{Algorithm: jose.DIRECT, Key: key}, nil)
	if err != nil {
		return "", fmt.Errorf("make a token: %w", err)
	}
	sealed, err := jwt.Encrypted(encrypter).Claims(scope).Claims(jwt.Claims{Expiry: jwt.NewNumericDate(scope.ExpiresAt)}).Serialize()
	if err != nil {
		return "", fmt.Errorf("make a token: %w", err)
	}
	return prefix + sealed, nil
}

// Resembles reports whether a text is meant as such a token, be it a good one or not.
func Resembles(text string) bool { return strings.HasPrefix(text, prefix) }

// Open returns a token's scope, or [ErrWrong] or [ErrExpired].
func (k *Key) Open(token string, now time.Time) (Scope, error) {
	sealed, err := jwt.ParseEncrypted(strings.TrimPrefix(token, prefix), []jose.KeyAlgorithm{jose.DIRECT}, []jose.ContentEncryption{jose.A256GCM})
	if err != nil || !Resembles(token) {
		return Scope{}, ErrWrong
	}
	var (
		scope  Scope
		claims jwt.Claims
	)
	key, err := k.bytes()
	if err != nil || sealed.Claims(key, &scope, &claims) != nil {
		return Scope{}, ErrWrong
	}
	scope.ExpiresAt = claims.Expiry.Time()
	if !now.Before(scope.ExpiresAt) {
		return Scope{}, ErrExpired
	}
	return scope, nil
}
