package kernel

import (
	"os"
	"slices"
	"syscall"

	"github.com/dormouse/dormouse/internal/kernel/disk"
)

// A landlockABI is a version of Landlock. Each governs more than the last, and the seccomp filter
// covers what it does not.
type landlockABI int

// The first version to govern each thing.
const (
	abiRefer    landlockABI = 2 // moving a file between folders, which version 1 always refuses
	abiTruncate landlockABI = 3
	abiTCP      landlockABI = 4
	abiScopes   landlockABI = 6 // signals and abstract Unix sockets
	abiUnix     landlockABI = 9 // named Unix sockets
)

// access is a set of Landlock's rights to files, as linux/landlock.h numbers them.
type access uint64

const (
	accessExecute access = 1 << iota
	accessWriteFile
	accessReadFile
	accessList
	accessRemoveDir
	accessRemoveFile
	accessMakeChar
	accessMakeDir
	accessMakeFile
	accessMakeSocket
	accessMakeFIFO
	accessMakeBlock
	accessMakeLink
	accessRefer
	accessTruncate
	_ // ioctl on a device, which whoever may open the device may do
	accessConnect

	accessRead  = accessExecute | accessReadFile | accessList
	accessEdit  = accessReadFile | accessWriteFile | accessTruncate
	accessWrite = accessRead | accessEdit | accessRemoveDir | accessRemoveFile | accessRefer |
		accessMakeDir | accessMakeFile | accessMakeSocket | accessMakeFIFO | accessMakeLink

	accessSemaphores = accessEdit | accessMakeFile | accessRemoveFile

	// accessOfFile are the only rights that Landlock takes for what is not a folder.
	accessOfFile = accessExecute | accessEdit
)

// Landlock's rights to ports, and its scopes.
const (
	netBind, netConnect        = 1, 2
	scopeSockets, scopeSignals = 1, 2
)

// A policy is a Sandbox worked out for one workspace on this system. python/sandbox.py applies it,
// and decides nothing.
type policy struct {
	// Governed is struct landlock_ruleset_attr: the rights to files and ports that are refused
	// unless granted, and the scopes.
	Governed [3]uint64 `json:"governed"`
	Grants   []grant   `json:"grants"`

	// PrivateProc asks for a /proc with only the cell's processes. If the system allows none, the cell
	// is granted ProcParts in place of Proc.
	PrivateProc bool    `json:"private_proc"`
	Proc        []grant `json:"proc"`
	ProcParts   []grant `json:"proc_parts"`

	Filter filter `json:"filter"`
	// LoopbackFilter asks for a loopback of the cell's own, and takes the place of Filter if the system allows one.
	LoopbackFilter *filter `json:"loopback_filter"`
	// Writable is where the broker lets a cell change a file's mode, owner and times.
	Writable []string `json:"writable"`
	// Readable is where it lets a cell watch for changes.
	Readable []string `json:"readable"`

	// PrivateShm asks for an empty /dev/shm, if the system allows one.
	PrivateShm bool `json:"private_shm"`

	Memory    int64 `json:"memory"`
	FileSize  int64 `json:"file_size"`
	Processes int   `json:"processes"`

	Disk diskPolicy `json:"disk"`

	Environment map[string]string `json:"environment"`
}

// A filter is a seccomp program, with the numbers that differ between processors.
type filter struct {
	Program []byte `json:"program"`
	// ReferringReads takes its place where the broker opens the files of /proc.
	ReferringReads []byte `json:"referring_reads"`
	// WithoutBroker takes its place where there can be no broker. It is nil if the network needs one.
	WithoutBroker []byte `json:"without_broker"`

	Seccomp int `json:"seccomp"`
	// Flags are those of a program that has a broker.
	Flags int `json:"flags"`
	// Referred names the system calls that the program may refer to python/broker.py.
	Referred map[uint32]string `json:"referred"`
}

func (s Sandbox) policy(l layout, p *python, b binding) (*policy, error) {
	abi, err := s.supported()
	if err != nil {
		return nil, err
	}
	grants, err := s.grants(l, p)
	if err != nil {
		return nil, err
	}
	grants = append(grants, grantsOf(l.shared(), accessRead)...)
	grants = append(grants, grantsOf(b.dirs(), accessWrite)...)

	files := abi.governedFiles()
	pol := &policy{
		Governed: [3]uint64{uint64(files)}, Environment: map[string]string{},
		Memory: s.MaxMemory, FileSize: s.MaxFileSize, Processes: s.MaxProcesses, Disk: s.diskPolicy(l, b),
		Proc: []grant{{proc, accessRead}}, ProcParts: procParts,
		PrivateProc: !slices.ContainsFunc(grants, func(g grant) bool { return g.Path == proc }),
	}
	// A new one would cover any path that a cell needs in the old.
	pol.PrivateShm = !slices.ContainsFunc(grants, func(g grant) bool {
		return within(g.Path, sharedMemory) && g != grant{sharedMemory, accessSemaphores}
	})
	for _, g := range grants {
		if g.Access&accessWriteFile != 0 && g.Access&accessExecute != 0 { // Not the devices, which are shared.
			pol.Writable = append(pol.Writable, g.Path)
		}
		if g.Access&accessReadFile != 0 && g.Access&accessExecute != 0 {
			pol.Readable = append(pol.Readable, g.Path)
		}
		g.Access &= files
		if g.Access != 0 {
			pol.Grants = append(pol.Grants, g)
		}
	}
	if s.Network.leadsOut() && abi >= abiTCP {
		pol.Governed[1] = netBind | netConnect // No port is granted: the broker makes each of these calls.
	}
	if s.Network != NetworkAll {
		pol.Environment["RES_OPTIONS"] = "use-vc" // The broker can answer DNS over TCP on any system.
	}
	if s.Network != NetworkAll && !s.Network.hasWeb() {
		pol.Environment["LOCALDOMAIN"] = "" // Each search domain would be one more name refused.
	}
	if abi >= abiScopes {
		pol.Governed[2] = scopeSockets | scopeSignals
	}
	if s.Network != NetworkAll && !s.noLoopback {
		own, err := newFilter(abi, s.Network, true)
		if err != nil {
			return nil, err
		}
		pol.LoopbackFilter = &own
	}
	pol.Filter, err = newFilter(abi, s.Network, false)
	return pol, err
}

func (abi landlockABI) governedFiles() access {
	files := accessWrite | accessMakeChar | accessMakeBlock | accessConnect
	for right, since := range map[access]landlockABI{accessRefer: abiRefer, accessTruncate: abiTruncate, accessConnect: abiUnix} {
		if abi < since {
			files &^= right
		}
	}
	return files
}

// A diskPolicy is what python/quota.py holds one session to.
type diskPolicy struct {
	// Folders are those whose files count.
	Folders  []string     `json:"folders"`
	Quota    int64        `json:"quota"`
	FileSize int64        `json:"file_size"`
	Reserve  int64        `json:"reserve"`
	Ballast  disk.Ballast `json:"ballast"`
	// OtherDisks says that cells may write elsewhere too, where this disk's room must not limit a file.
	OtherDisks bool `json:"other_disks"`
}

func (s Sandbox) diskPolicy(l layout, b binding) diskPolicy {
	p := diskPolicy{Quota: s.MaxDisk, FileSize: s.MaxFileSize, Reserve: l.space().Reserve(), Ballast: l.ballast()}
	for _, dir := range b.dirs() {
		p.Folders = append(p.Folders, resolve(dir))
	}
	p.OtherDisks = slices.ContainsFunc(s.AllowWrite, func(path string) bool { return isDir(path) && !sameDisk(path, b.Workspace) })
	return p
}

func (l layout) space() disk.Space     { return disk.Of(string(l)) }
func (l layout) ballast() disk.Ballast { return disk.Ballast(l.join("kernels", "ballast")) }

// LendBallast gives remove the room that a data folder keeps for deleting from a full disk.
func LendBallast(dir string, remove func() error) error { return layout(dir).ballast().Lend(remove) }

func sameDisk(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && first.Sys().(*syscall.Stat_t).Dev == second.Sys().(*syscall.Stat_t).Dev
}
