package job

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// What Temporal's history shows of a text, in bytes. The store keeps the rest.
const (
	PreviewBytes      = 3 << 10
	SmallPreviewBytes = 1 << 10
)

// MaxResultBytes is the most of a workflow's result that goes into its history.
const MaxResultBytes = 500 << 10

// Fits reports whether a result is within [MaxResultBytes] as JSON.
func Fits(result any) bool {
	data, err := json.Marshal(result)
	return err == nil && len(data) <= MaxResultBytes
}

// Clip keeps the start and end of a text that is over limit, cut between characters.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end, start := limit/2, len(text)-limit/2
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return fmt.Sprintf("%s\n[truncated %d bytes]\n%s", text[:end], start-end, text[start:])
}

// DerivedID gives the same id for the same parts, so that a retry names things as before.
func DerivedID(prefix string, parts ...any) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%v\x00", part)
	}
	return prefix + "_" + hex.EncodeToString(hash.Sum(nil)[:10])
}
