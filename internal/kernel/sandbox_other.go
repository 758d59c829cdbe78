//go:build !linux || !(amd64 || arm64)

package kernel

import (
	"errors"
	"runtime"
)

var errNoSandbox = errors.New("the sandbox needs Linux on amd64 or arm64, and this is " + runtime.GOOS + " on " + runtime.GOARCH)

func systemABI() (landlockABI, error) { return 0, errNoSandbox }

func newFilter(landlockABI, Network, bool) (filter, error) { return filter{}, errNoSandbox }
