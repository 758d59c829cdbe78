package kernel

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// systemPaths are what programs need to run.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store", "/var/cache/fontconfig",
	"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup", "/sys/kernel/mm",
}

// proc shows every process's command line, so a cell gets it whole only if it has one of its own.
const proc = "/proc"

// procParts is what a cell gets of it otherwise, even with no broker. python/broker_files.py opens the rest.
var procParts = []grant{
	{proc, accessList}, {"/proc/self", accessRead}, {"/proc/sys", accessRead},
	{"/proc/cpuinfo", accessReadFile}, {"/proc/meminfo", accessReadFile}, {"/proc/stat", accessReadFile},
	{"/proc/loadavg", accessReadFile}, {"/proc/uptime", accessReadFile},
}

// systemSettings are the parts of /etc that a cell reads. The rest is where services keep their keys.
var systemSettings = []string{
	"ld.so.*", "ld-musl-*", "alternatives", "python*", "java*", "perl", "R", "matplotlibrc", "ImageMagick-*",
	"passwd", "group", "nsswitch.conf", "hostname", "*-release", "debian_version",
	"localtime", "timezone", "locale.*", "mime.types", "magic", "fonts", "terminfo", "gitconfig", "gitattributes",
	"hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies",
	"pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
}

// systemSecrets stay hidden even under a path that the user allows.
var systemSecrets = []string{
	"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private",
	"/root/.ssh",
}

// envFiles hold a project's keys. An editable install or PYTHONPATH can put its folder on Python's path.
var envFiles = []string{".env", ".env.local", ".env.development", ".env.production", ".envrc"}

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// sharedMemory is where the C library keeps the semaphores of multiprocessing. A cell cannot list it.
const sharedMemory = "/dev/shm"

// A grant gives rights to a file, or to all that is under a folder. Its path has no link in it.
type grant struct {
	Path   string `json:"path"`
	Access access `json:"access"`
}

// grants returns what every cell may use, outside the data folder.
func (s Sandbox) grants(l layout, p *python) ([]grant, error) {
	hidden := s.hidden(l)
	allowed, err := s.allowed(hidden, grantsOf(p.paths(), accessRead))
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(allowed, func(g grant) bool { return within(g.Path, proc) }) {
		hidden = append(hidden, proc) // To allow / is not to ask for it.
	}
	var grants []grant
	for _, g := range slices.Concat(
		allowed,
		needed(p),
		grantsOf(devices, accessEdit),
		grantsOf([]string{sharedMemory}, accessSemaphores),
	) {
		grants = append(grants, g.without(hidden)...)
	}
	// Python cannot import from a folder that it cannot list, whatever is hidden there.
	return append(grants, grantsOf(p.Imports, accessList)...), nil
}

// needed returns what programs and Python must read, without the places in it where applications
// keep their secrets. The user can still allow those.
func needed(p *python) []grant {
	grants := grantsOf([]string{"/usr"}, accessList)
	for _, g := range grantsOf(slices.Concat(systemPaths, etcPaths()), accessRead) {
		grants = append(grants, g.without([]string{"/usr/src"})...)
	}
	python := grantsOf(p.paths(), accessRead)
	var settings []string
	for _, g := range python {
		for _, name := range envFiles {
			path := filepath.Join(g.Path, name)
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() { // A folder .env is a virtual environment.
				settings = append(settings, path)
			}
		}
	}
	for _, g := range python {
		grants = append(grants, g.without(settings)...)
	}
	return grants
}

func (s Sandbox) hidden(l layout) []string {
	paths := slices.Concat([]string{string(l)}, s.Hide, systemSecrets)
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".ssh"))
	}
	for i, path := range paths {
		paths[i] = resolve(path)
	}
	return paths
}

// Hidden returns the paths that no cell of a data folder may read, with no link in them.
func (s Sandbox) Hidden(dataDir string) []string { return s.hidden(layout(dataDir)) }

// allowed returns the user's own paths, and refuses those that would undo the sandbox.
func (s Sandbox) allowed(hidden []string, python []grant) ([]grant, error) {
	for _, list := range []struct {
		flag  string
		paths []string
	}{{"--allow-read", s.AllowRead}, {"--allow-write", s.AllowWrite}} {
		for _, path := range list.paths {
			if _, err := os.Stat(path); err != nil {
				return nil, refusef("%s: %v: give a path that exists", list.flag, err)
			}
			for _, secret := range hidden {
				if within(resolve(path), secret) {
					return nil, refusef("%s %s: cells may not see %s: allow a path outside it", list.flag, path, secret)
				}
			}
		}
	}
	writes := grantsOf(s.AllowWrite, accessWrite)
	for _, g := range writes {
		for _, secret := range hidden {
			if within(secret, g.Path) {
				return nil, refusef("--allow-write %s holds %s, which cells may not change: allow a folder beside it", g.Path, secret)
			}
		}
		for _, secret := range s.Hide {
			if passesThrough(secret, g.Path) {
				return nil, refusef("--allow-write %s holds a link on the way to %s, which cells may not change: allow a folder beside it", g.Path, secret)
			}
		}
		for _, code := range python {
			if within(code.Path, g.Path) || within(g.Path, code.Path) {
				return nil, refusef("--allow-write %s would let a cell change %s, which Python loads outside the sandbox: allow a folder beside it", g.Path, code.Path)
			}
		}
	}
	return append(writes, grantsOf(s.AllowRead, accessRead)...), nil
}

// passesThrough reports whether a path, as it is written, has a part in a folder. Whoever may write there can make it
// lead to another file.
func passesThrough(path, folder string) bool {
	parent := filepath.Dir(path)
	return parent != path && (within(resolve(parent), folder) || passesThrough(parent, folder))
}

// without carves the hidden paths out of a grant. Landlock can only allow, so a folder that holds
// one gives way to its other entries.
func (g grant) without(hidden []string) []grant {
	inside := slices.DeleteFunc(slices.Clone(hidden), func(path string) bool { return !within(path, g.Path) })
	if len(inside) == 0 {
		return []grant{g}
	} else if slices.Contains(inside, g.Path) {
		return nil
	}
	var grants []grant
	if !slices.ContainsFunc(inside, isDir) { // The right to list would reach into a hidden folder.
		grants = append(grants, grant{g.Path, g.Access & accessList})
	}
	entries, _ := os.ReadDir(g.Path) // What the worker cannot list, a cell does without.
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			grants = append(grants, newGrant(filepath.Join(g.Path, entry.Name()), entry.IsDir(), g.Access).without(inside)...)
		}
	}
	return grants
}

// grantsOf leaves out the paths that do not exist.
func grantsOf(paths []string, rights access) (grants []grant) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			grants = append(grants, newGrant(resolve(path), info.IsDir(), rights))
		}
	}
	return grants
}

func newGrant(path string, dir bool, rights access) grant {
	if !dir {
		rights &= accessOfFile
	}
	return grant{path, rights}
}

// etcPaths is a variable so that /etc is listed once, not at each bind.
var etcPaths = sync.OnceValue(func() (paths []string) {
	for _, pattern := range systemSettings {
		found, _ := filepath.Glob("/etc/" + pattern) // It fails only on a bad pattern.
		paths = append(paths, found...)
	}
	return paths
})

// resolve returns the absolute path with no link in it, as far as the path exists.
func resolve(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	} else if path == filepath.Dir(path) {
		return path
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

// within reports whether path is dir or lies under it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
