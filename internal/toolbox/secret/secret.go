// Package secret takes the worker's keys out of what a server sends back. It knows a key as it was
// given, and in the encodings in which servers echo one. It cannot stop a server that means to leak.
package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Hidden stands where a secret was.
const Hidden = "[hidden]"

// A value shorter than this is taken for a plain setting, such as "1" or "debug": hiding it would
// spoil every text that it happens to occur in.
const (
	minBytes           = 8
	minCredentialBytes = 4 // where its name says that it is a key
)

var (
	credentialName = regexp.MustCompile(`(?i)auth|key|token|secret|pass|cookie|sig`)
	credentialFlag = regexp.MustCompile(`(?i)^[\w-]*(key|token|secret|password)$`)
	// embeddedKey is a bearer token, or the password of a URL.
	embeddedKey = regexp.MustCompile(`(?i)bearer +([^\s"']+)|://[^\s:/@]*:([^\s/@]+)@`)
	publicName  = regexp.MustCompile(`(?i)^(accept(-\w+)?|content-type|user-agent|host|.*version)$`)
)

// A Redactor hides secrets. Many goroutines may use one.
type Redactor struct{ replacer *strings.Replacer }

// NewRedactor hides the values of headers, the userinfo and query of address, and others.
func NewRedactor(address string, headers map[string]string, others ...string) *Redactor {
	var found forms
	for _, value := range others {
		found.add(value, minBytes)
	}
	for name, value := range headers {
		found.addHeader(name, value)
	}
	if u, err := url.Parse(address); err == nil {
		found.addUser(u.User)
		for pair := range strings.SplitSeq(u.RawQuery, "&") {
			found.addPair(pair)
		}
	}
	// Longest first, since one may begin with another.
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, form := range found {
		pairs = append(pairs, form, Hidden)
	}
	return &Redactor{strings.NewReplacer(pairs...)}
}

// InSetting returns what may be secret in a program's variable: its value, unless that is a plain path, and
// the keys within it.
func InSetting(name, value string) []string {
	if strings.HasPrefix(value, "/") && !credentialName.MatchString(name) {
		return nil
	}
	return append(keysWithin(value), value)
}

// InArguments returns the keys in a program's arguments: the values of flags such as --api-key, and the keys within any.
func InArguments(args []string) (found []string) {
	for i, arg := range args {
		found = append(found, keysWithin(arg)...)
		flag, value, joined := strings.Cut(arg, "=")
		switch {
		case !credentialFlag.MatchString(flag):
		case joined:
			found = append(found, value)
		case strings.HasPrefix(flag, "-") && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			found = append(found, args[i+1])
		}
	}
	return found
}

func keysWithin(text string) (found []string) {
	for _, match := range embeddedKey.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1]+match[2])
	}
	return found
}

// Text returns text as valid UTF-8, with no secret in it.
func (r *Redactor) Text(text string) string {
	return strings.ToValidUTF8(r.replacer.Replace(text), "\uFFFD")
}

// JSON hides the secrets in valid JSON, however its strings are escaped. All else stays as it is
// written, so keys keep their order and numbers their digits.
func (r *Redactor) JSON(value []byte) json.RawMessage {
	value = bytes.ToValidUTF8(value, []byte("\uFFFD"))
	clean := make([]byte, 0, len(value))
	for len(value) > 0 {
		token, text := nextToken(value)
		value = value[len(token):]
		if text != "" && r.replacer.Replace(text) != text {
			token, _ = json.Marshal(r.replacer.Replace(text)) // A string always encodes.
		}
		clean = append(clean, token...)
	}
	return clean
}

// nextToken returns the string or number that value starts with and what it says, or else one byte.
func nextToken(value []byte) (token []byte, text string) {
	if c := value[0]; c == '-' || '0' <= c && c <= '9' {
		token = value[:len(value)-len(bytes.TrimLeft(value, "0123456789+-.eE"))]
		return token, string(token)
	}
	if value[0] != '"' {
		return value[:1], ""
	}
	end := 1
	for ; value[end] != '"'; end++ {
		if value[end] == '\\' {
			end++
		}
	}
	token, text = value[:end+1], string(value[1:end])
	if strings.Contains(text, `\`) {
		_ = json.Unmarshal(token, &text) // It is valid.
	}
	return token, text
}

// forms are the spellings of secrets.
type forms []string

func (f *forms) add(secret string, least int) {
	if len(secret) < least {
		return
	}
	quoted, _ := json.Marshal(secret) // A string always encodes.
	escaped := string(quoted[1 : len(quoted)-1])
	for _, form := range []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), html.EscapeString(secret),
		strings.ReplaceAll(url.QueryEscape(secret), "%2F", "/"), // as Python's quote has it
		escaped, strings.ReplaceAll(escaped, "/", `\/`), base64.RawStdEncoding.EncodeToString([]byte(secret)),
	} {
		if !slices.Contains(*f, form) {
			*f = append(*f, form)
		}
	}
}

func (f *forms) addNamed(name, value string) {
	switch {
	case publicName.MatchString(name):
	case credentialName.MatchString(name):
		f.add(value, minCredentialBytes)
	default:
		f.add(value, minBytes)
	}
}

// addHeader also adds the parts of a value such as "Bearer KEY" or "a=KEY; b=KEY".
func (f *forms) addHeader(name, value string) {
	if publicName.MatchString(name) {
		return
	}
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t;,", r) })
	if len(words) > 1 && strings.HasSuffix(strings.ToLower(name), "authorization") {
		if plain, err := base64.StdEncoding.DecodeString(words[1]); err == nil && strings.EqualFold(words[0], "basic") {
			user, password, _ := strings.Cut(string(plain), ":")
			f.addUser(url.UserPassword(user, password))
		}
		words = words[1:] // The first is the scheme.
	} else {
		f.addNamed(name, strings.TrimSpace(value))
	}
	for _, word := range words {
		f.addNamed(name, word)
		if key, rest, ok := strings.Cut(word, "="); ok {
			f.addNamed(key, strings.Trim(rest, `"`))
		}
	}
}

func (f *forms) addUser(user *url.Userinfo) {
	if user == nil {
		return
	}
	password, _ := user.Password()
	f.add(user.Username()+":"+password, minCredentialBytes) // Its base64 is what is sent.
	f.add(password, minCredentialBytes)
	if password == "" {
		f.add(user.Username(), minCredentialBytes)
	} else {
		f.add(user.Username(), minBytes)
	}
}

// addPair adds one name=value of a query. A name alone may be a key too.
func (f *forms) addPair(pair string) {
	name, value, named := strings.Cut(pair, "=")
	if !named {
		name, value = "", pair
	}
	f.addNamed(name, value)
	if plain, err := url.QueryUnescape(value); err == nil {
		f.addNamed(name, plain)
	}
}
