// Package publicapi has only tests. They hold the public Go packages, the manual and the Examples to the names
// that .ci/api.txt promises.
package publicapi
