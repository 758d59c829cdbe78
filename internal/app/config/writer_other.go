//go:build !linux

package config

// hasWriter says no, as only Linux can tell.
func hasWriter(string) bool { return false }
