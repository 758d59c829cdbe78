package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
)

// footprintParts are the parts of a data folder that grow with its sessions.
var footprintParts = []string{"temporal.db", "store.db"}

// A footprint is what an engine has used so far. Only Linux tells.
type footprint struct {
	residentMB, peakMB float64
	cpu                time.Duration
	bytes              map[string]int64
}

func (r *rig) footprint() (footprint, error) {
	process, err := procfs.NewProc(r.Process.PID())
	if err != nil {
		return footprint{}, err
	}
	status, statusErr := process.NewStatus()
	stat, statErr := process.Stat()
	f := footprint{
		residentMB: float64(status.VmRSS) / 1e6,
		peakMB:     float64(status.VmHWM) / 1e6,
		cpu:        time.Duration(stat.CPUTime() * float64(time.Second)),
		bytes:      map[string]int64{},
	}
	for _, part := range footprintParts {
		info, err := os.Stat(filepath.Join(r.DataDir, part)) // Its write-ahead log does not grow.
		if err != nil {
			return footprint{}, err
		}
		f.bytes[part] = info.Size()
	}
	return f, errors.Join(statusErr, statErr)
}
