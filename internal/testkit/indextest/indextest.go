// Package indextest serves an index of tiny Python packages, for tests that install some.
package indextest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// Password is the one that every index wants. Nothing but an installer may ever see it.
const Password = "index-password"

// A Package is one version of a package that has one module of the same name, with its version in __version__.
type Package struct {
	Name, Version string
	// Code is the rest of the module. If it has a main, so has the package a script of its name.
	Code     string
	Requires []string
	// Files are more files for site-packages, by their paths.
	Files map[string]string
	// Build, if set, is Python that the package's build backend runs. The package then has no wheel.
	Build         string
	BuildRequires []string
}

// An Index is a server of the simple repository API.
type Index struct {
	// URL has the password in it. All that is under URL/broken answers with an error.
	URL string

	t     testing.TB
	mu    sync.Mutex
	files map[string][]byte
	// onDownload may be nil.
	onDownload func(file string)
}

// New serves some packages until the test ends. It skips the test if there is no uv to install them with.
func New(t testing.TB, packages ...Package) *Index {
	t.Helper()
	testenv.Program(t, "uv")
	index := &Index{t: t, files: map[string][]byte{}}
	index.Add(packages...)
	server := httptest.NewServer(index)
	t.Cleanup(server.Close)
	index.URL = strings.Replace(server.URL, "://", "://user:"+Password+"@", 1) + "/simple"
	return index
}

// Env returns the variables, each as NAME=VALUE, that make this the only index, as a user of pip would.
func (x *Index) Env() []string {
	return []string{"PIP_INDEX_URL=" + x.URL, "PIP_CONFIG_FILE=/dev/null", "PIP_EXTRA_INDEX_URL=", "PIP_FIND_LINKS=", "PIP_NO_INDEX=", "UV_NO_CONFIG=1"}
}

// Use sets [Index.Env] in this process, until the test ends.
func (x *Index) Use() {
	for _, pair := range x.Env() {
		name, value, _ := strings.Cut(pair, "=")
		x.t.Setenv(name, value)
	}
}

// Add publishes packages.
func (x *Index) Add(packages ...Package) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, p := range packages {
		if p.Build == "" {
			x.files[p.wheelName()] = p.wheel(x.t)
		} else {
			x.files[p.stem()+".tar.gz"] = p.source(x.t)
		}
	}
}

// Clear withdraws every package.
func (x *Index) Clear() {
	x.mu.Lock()
	defer x.mu.Unlock()
	clear(x.files)
}

// OnDownload has a function called, and waited for, before each file is sent.
func (x *Index) OnDownload(f func(file string)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.onDownload = f
}

func (x *Index) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != Password {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	name := strings.Trim(strings.TrimPrefix(r.URL.Path, "/simple"), "/")
	var page bytes.Buffer
	x.mu.Lock()
	file, onDownload := x.files[name], x.onDownload
	for path, data := range x.files {
		if strings.HasPrefix(path, module(name)+"-") {
			fmt.Fprintf(&page, "<a href=\"/simple/%[1]s#sha256=%[2]x\">%[1]s</a>\n", path, sha256.Sum256(data))
		}
	}
	x.mu.Unlock()
	switch {
	case strings.HasPrefix(name, "broken/"):
		w.WriteHeader(http.StatusBadRequest)
	case file != nil:
		if onDownload != nil {
			onDownload(name)
		}
		_, _ = w.Write(file)
	case page.Len() > 0:
		w.Header().Set("Content-Type", "text/html")
		_, _ = page.WriteTo(w)
	default:
		http.NotFound(w, r)
	}
}

func module(name string) string     { return strings.ReplaceAll(name, "-", "_") }
func (p Package) stem() string      { return module(p.Name) + "-" + p.Version }
func (p Package) wheelName() string { return p.stem() + "-py3-none-any.whl" }

func (p Package) metadata() string {
	lines := []string{"Metadata-Version: 2.1", "Name: " + p.Name, "Version: " + p.Version}
	for _, required := range p.Requires {
		lines = append(lines, "Requires-Dist: "+required)
	}
	return strings.Join(lines, "\n") + "\n"
}

func (p Package) wheel(t testing.TB) []byte {
	t.Helper()
	info := p.stem() + ".dist-info/"
	files := map[string]string{
		module(p.Name) + ".py": fmt.Sprintf("__version__ = %q\n%s\n", p.Version, p.Code),
		info + "METADATA":      p.metadata(),
		info + "WHEEL":         "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	}
	if strings.Contains(p.Code, "def main(") {
		files[info+"entry_points.txt"] = fmt.Sprintf("[console_scripts]\n%s = %s:main\n", p.Name, module(p.Name))
	}
	maps.Copy(files, p.Files)
	files[info+"RECORD"] = strings.Join(slices.Sorted(maps.Keys(files)), ",,\n") + ",,\n" + info + "RECORD,,\n"
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	require.NoError(t, archive.AddFS(tree("", files)))
	require.NoError(t, archive.Close())
	return data.Bytes()
}

// source has its backend in its own tree, so that no build needs setuptools.
func (p Package) source(t testing.TB) []byte {
	t.Helper()
	requires, _ := json.Marshal(append([]string{}, p.BuildRequires...))
	backend := fmt.Sprintf("import shutil\n%s\ndef build_wheel(folder, *_):\n    shutil.copy('built', folder + '/%[2]s')\n    return %[2]q\n", p.Build, p.wheelName())
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	archive := tar.NewWriter(zipped)
	require.NoError(t, archive.AddFS(tree(p.stem()+"/", map[string]string{
		"pyproject.toml": fmt.Sprintf("[build-system]\nrequires = %s\nbuild-backend = 'backend'\nbackend-path = ['.']\n", requires),
		"PKG-INFO":       p.metadata(), "backend.py": backend, "built": string(p.wheel(t)),
	})))
	require.NoError(t, errors.Join(archive.Close(), zipped.Close()))
	return data.Bytes()
}

func tree(prefix string, files map[string]string) fstest.MapFS {
	all := fstest.MapFS{}
	for path, text := range files {
		all[prefix+path] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return all
}
