package pinned

// Other returns a package that is installed as [UV] is.
func Other(name, version, file, hash string) Package {
	return Package{Name: name, Version: version, file: file, hashes: []string{hash}, timeout: UV.timeout}
}
