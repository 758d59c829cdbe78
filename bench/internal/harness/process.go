package harness

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// ResidentMB is the memory of a process.
func ResidentMB(pid int) (float64, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return 0, fmt.Errorf("ps: %w", err)
	}
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kibibytes * 1024 / 1e6, err
}

// Pythons lists the processes of the data folder's kernels, as the system sees them.
func (r *Rig) Pythons() (pids []int, _ error) {
	out, err := exec.Command("ps", "-e", "-ww", "-o", "pid=,args=").Output()
	if err != nil {
		return nil, fmt.Errorf("ps: %w", err)
	}
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, filepath.Join(r.DataDir, "kernels", "live")) {
			pid, err := strconv.Atoi(strings.Fields(line)[0])
			if err != nil {
				return nil, fmt.Errorf("ps: %w", err)
			}
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// UntilNoPython waits until every kernel has ended, the spare too.
func (r *Rig) UntilNoPython(ctx context.Context) error {
	return Until(ctx, func() (bool, error) {
		pids, err := r.Pythons()
		return len(pids) == 0, err
	})
}
