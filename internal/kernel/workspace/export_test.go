package workspace

import "testing"

// LimitFiles lowers the limit on a workspace's entries, for a test that is not parallel.
func LimitFiles(t *testing.T, limit int) {
	t.Helper()
	before := maxFiles
	maxFiles = limit
	t.Cleanup(func() { maxFiles = before })
}

// ForgetPages leaves the process as one that has read no list of files.
func ForgetPages() { decodedPages.Purge() }
