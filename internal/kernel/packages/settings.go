package packages

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
)

// variables are a process's, each as NAME=VALUE. Of two with one name the last counts.
type variables []string

func (v variables) get(name string) string {
	for _, pair := range slices.Backward(v) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (v *variables) set(name, value string) { *v = append(*v, name+"="+value) }

// add puts an item at the end of a variable that is a list.
func (v *variables) add(name, separator, item string) {
	v.set(name, strings.TrimPrefix(v.get(name)+separator+item, separator))
}

// fill sets a variable that has no value.
func (v *variables) fill(name, value string) {
	if value != "" && v.get(name) == "" {
		v.set(name, value)
	}
}

var (
	// withheld are the variables that would have Python run other code, or have uv work on another Python, in another
	// project or against our flags.
	withheld = regexp.MustCompile(`^(PYTHON(PATH|STARTUP|INSPECT|EXECUTABLE)|VIRTUAL_ENV|CONDA_PREFIX|` +
		`UV_(\w*PYTHON\w*|VENV_\w+|PROJECT\w*|WORKING_DIR\w*|NO_CACHE|COMPILE_BYTECODE|NO_BUILD_ISOLATION))=`)
	// searchPaths may have an entry that is empty or relative. The guarded Python starts in a package's source tree,
	// and would load its libraries from there.
	searchPaths = []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"}
)

// uvVariables returns the worker's own, which hold the user's index settings and their keys.
func uvVariables(cache string) variables {
	env := variables(slices.DeleteFunc(os.Environ(), withheld.MatchString))
	for _, name := range searchPaths {
		if entries := filepath.SplitList(env.get(name)); len(entries) > 0 {
			env.set(name, strings.Join(slices.DeleteFunc(entries, func(entry string) bool { return !filepath.IsAbs(entry) }), ":"))
		}
	}
	for _, name := range []string{"UV_CACHE_DIR", "UV_CONFIG_FILE", "SSL_CERT_FILE"} { // uv runs in another folder.
		if path := env.get(name); path != "" {
			env.set(name, absolute(path))
		}
	}
	links := strings.FieldsFunc(env.get("UV_FIND_LINKS"), func(r rune) bool { return r == ',' })
	env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "UV_FIND_LINKS=") })
	for _, link := range links {
		env.add("UV_FIND_LINKS", ",", location(link))
	}
	env.fill("UV_CACHE_DIR", cache)
	env.set("UV_NO_WRAP", "1") // A URL that is broken over lines could not be found in a message.
	return env
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "" {
		return abs
	}
	return path
}

// location returns the URL of an index, which may be given as a folder.
func location(given string) string {
	if strings.Contains(given, "://") {
		return given
	}
	return fileURL(absolute(given))
}

//go:embed pip_settings.py
var pipSettingsScript string

// pipSettings returns what "pip install" would take from its files and its variables.
func (in Installer) pipSettings(ctx context.Context) (settings map[string]string, _ error) {
	cmd := exec.CommandContext(ctx, in.Python.Path, "-I", "-c", pipSettingsScript)
	var said strings.Builder
	cmd.Stderr = &said
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &settings)
	}
	if err != nil {
		return nil, fmt.Errorf("read pip's settings: %w: %.300s", err, pinned.WithoutKeys(strings.TrimSpace(said.String())))
	}
	return settings, nil
}

// usePipSettings hands pip's index settings on to uv, which does not read them. Where both have one, uv's stands.
func (i *install) usePipSettings(ctx context.Context) error {
	pip, err := i.pipSettings(ctx)
	if err != nil {
		return err
	}
	env := &i.uv.env
	noIndex := slices.Contains([]string{"1", "true", "yes", "on", "y", "t"}, strings.ToLower(pip["no-index"]))
	if noIndex || pip["index-url"] != "" {
		index, err := i.defaultIndex(ctx)
		switch {
		case err != nil:
			return err
		case index != publicIndex:
		case noIndex:
			i.uv.flags = []string{"--no-index"}
		default:
			env.set("UV_DEFAULT_INDEX", location(pip["index-url"]))
		}
	}
	for index := range strings.FieldsSeq(pip["extra-index-url"]) {
		env.add("UV_EXTRA_INDEX_URL", " ", location(index))
	}
	for link := range strings.FieldsSeq(pip["find-links"]) {
		if _, err := os.Stat(link); err == nil || strings.Contains(link, "://") { // pip passes over a folder that is missing.
			env.add("UV_FIND_LINKS", ",", location(link))
		}
	}
	for host := range strings.FieldsSeq(pip["trusted-host"]) {
		env.add("UV_INSECURE_HOST", " ", host)
	}
	if pip["cert"] != "" && (env.get("SSL_CERT_FILE") == "" || env.get("UV_DEFAULT_INDEX") == pip["index-url"]) {
		env.set("SSL_CERT_FILE", absolute(pip["cert"]))
	}
	env.fill("SSL_CERT_FILE", absolute(env.get("REQUESTS_CA_BUNDLE")))
	env.fill("SSL_CLIENT_CERT", absolute(pip["client-cert"]))
	env.fill("ALL_PROXY", pip["proxy"])
	return nil
}

const publicIndex = "https://pypi.org/simple"

// defaultIndex asks uv which index its settings come to.
func (i *install) defaultIndex(ctx context.Context) (string, error) {
	python := filepath.Join(i.guarded(), "bin", "python")
	out, err := i.run(ctx, i.uv.env, "pip", "compile", os.DevNull, "--emit-index-url", "--no-header", "--python", python)
	_, rest, _ := strings.Cut(out, "--index-url ")
	index, _, _ := strings.Cut(rest, "\n")
	return index, err
}
