package kernel

import (
	"os"
	"slices"
	"syscall"

	"github.com/dormouse/dormouse/internal/kernel/disk"
)

// A diskPolicy is what kernel/quota.py holds one session to.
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
