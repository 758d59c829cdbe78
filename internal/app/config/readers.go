package config

import (
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// into makes a reader that keeps what read makes of a key's value.
func into[T any](target *T, read func(node) (T, error)) reader {
	return func(n node) (err error) {
		*target, err = read(n)
		return err
	}
}

// texts reads a list, or one value as a list of one.
func (n node) texts() ([]string, error) {
	items, isList := n.value.([]any)
	if !isList {
		items = []any{n.value}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		var err error
		if texts[i], err = (node{value: item}).text(); err != nil {
			return nil, n.errorf("it takes a list of single values: write it as [one, two]")
		}
	}
	return texts, nil
}

// filter reads a list that has a default, which an empty one would be taken for.
func (n node) filter() ([]string, error) {
	texts, err := n.texts()
	if err == nil && len(texts) == 0 {
		return nil, n.errorf("the list is empty: fill it, or leave the key out for the default")
	}
	return texts, err
}

func (n node) count() (int, error) {
	text, err := n.text()
	if err != nil {
		return 0, err
	}
	count, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil || count <= 0 {
		return 0, n.errorf("%q is not a whole number above zero: use digits, or leave the key out", text)
	}
	return count, nil
}

func (n node) duration() (time.Duration, error) {
	text, err := n.text()
	if err != nil {
		return 0, err
	}
	d, err := parseDuration(text)
	if err != nil {
		return 0, n.errorf("%w", err)
	}
	return d, nil
}

func (n node) path() (string, error) {
	text, err := n.text()
	if err != nil {
		return "", err
	}
	if text == "" {
		return "", n.errorf("it is empty: give a path")
	}
	return n.locate(text)
}

// locate makes a path absolute, starting from the config file's folder.
func (n node) locate(path string) (string, error) {
	path, err := absolute(startingIn(filepath.Dir(n.file), path))
	if err != nil {
		return "", n.errorf("%w", err)
	}
	return path, nil
}

// httpURL reads a URL. Its error shows the example and not the value, which may hold a key.
func httpURL(example string) func(node) (string, error) {
	return func(n node) (string, error) {
		text, err := n.text()
		if err != nil {
			return "", err
		}
		if u, err := url.Parse(text); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return "", n.errorf("it is not an HTTP URL: use one such as %s", example)
		}
		return text, nil
	}
}
