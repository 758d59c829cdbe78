package folder

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// gitConfig is a repository's settings, the user's and the system's among them, the strongest last.
type gitConfig []setting

type setting struct{ key, value string }

// readConfig asks git, which runs nothing to answer. With no git there are no settings.
func readConfig(ctx context.Context, gitDir string) (config gitConfig, _ error) {
	cmd := exec.CommandContext(ctx, "git", "--git-dir", gitDir, "config", "--list", "--null")
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "GIT_COMMON_DIR=") || strings.HasPrefix(v, "GIT_CONFIG=")
	})
	listed, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok && bytes.Contains(failure.Stderr, []byte("fatal:")) {
		return nil, limits.Invalidf("git cannot read its settings: %s", bytes.TrimSpace(failure.Stderr))
	}
	for entry := range strings.SplitSeq(string(listed), "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		config = append(config, setting{key, value})
	}
	return config, ctx.Err()
}

func (c gitConfig) get(key string) string {
	for _, s := range slices.Backward(c) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

func (c gitConfig) isOn(key string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(c.get(key)))
}

// globalIgnore returns the user's own ignore rules, for the working tree at top.
func (c gitConfig) globalIgnore(top string) []byte {
	home, _ := os.UserHomeDir() // With no home, there is no such file.
	name := cmp.Or(c.get("core.excludesfile"), cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")+"/git/ignore")
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = home + "/" + rest
	}
	name, _ = filepath.EvalSymlinks(relativeTo(top, name))
	return readRegular(name)
}

// safeKeys are the settings that a copy keeps. Any other may hold a credential, or name what a cell cannot reach.
var safeKeys = regexp.MustCompile(`^(` + strings.Join([]string{
	`core\.(repositoryformatversion|filemode|ignorecase|precomposeunicode|symlinks|autocrlf|eol|safecrlf|quotepath|whitespace|sparsecheckout|sparsecheckoutcone)`,
	`extensions\.(objectformat|compatobjectformat|refstorage|partialclone)`,
	`user\.(name|email)`, `index\.sparse`, `status\.(showuntrackedfiles|renames)`, `diff\.ignoresubmodules`,
	`remote\..+\.(url|fetch|promisor|partialclonefilter)`, `branch\..+\.(remote|merge)`, `submodule\.(.+\.)?(url|active|ignore)`,
	`filter\.lfs\.(clean|smudge|process)`,
}, "|") + `)$`)

// forCopy returns the config file of a copy.
func (c gitConfig) forCopy() []byte {
	// A cell's home has no settings, and git commits nothing without a name.
	kept := gitConfig{{"core.repositoryformatversion", "0"}, {"user.name", "dormouse"}, {"user.email", "dormouse@localhost"}}
	for _, s := range c {
		if safeKeys.MatchString(s.key) {
			kept = append(kept, s)
		}
	}
	// The copy's files have the sizes and times that the index knows, and other inodes, so git need not read them all again.
	// Nor may it repack by itself, which would store the whole history anew.
	kept = append(kept, gitConfig{{"core.bare", "false"}, {"core.checkstat", "minimal"}, {"core.trustctime", "false"}, {"gc.auto", "0"}, {"maintenance.auto", "false"}}...)

	var file []byte
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for i, s := range kept {
		if !strings.HasSuffix(s.key, ".fetch") && s.key != "submodule.active" && slices.ContainsFunc(kept[i+1:], func(later setting) bool { return later.key == s.key }) {
			continue
		}
		dot := strings.LastIndex(s.key, ".")
		section, sub, hasSub := strings.Cut(s.key[:dot], ".")
		if hasSub {
			section += ` "` + escape(withoutCredentials(sub)) + `"`
		}
		file = fmt.Appendf(file, "[%s]\n\t%s = \"%s\"\n", section, s.key[dot+1:], escape(withoutCredentials(s.value)))
	}
	return file
}

var (
	urlUser  = regexp.MustCompile(`(://)[^/\s]*@`)
	urlQuery = regexp.MustCompile(`(://[^?\s]*)\?\S*`)
)

// withoutCredentials takes the user, the password and the query out of each URL in a text. The user may be a token.
func withoutCredentials(text string) string {
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(text, "$1"), "$1")
}
