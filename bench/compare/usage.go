package main

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"
	_ "modernc.org/sqlite" // Every contender that stores an agent does so in SQLite.
)

// storedMB is the pages in use in the heat's databases. The size of their files would count logs, which are reused.
func (h *heat) storedMB(ctx context.Context) (float64, error) {
	const query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
	var total int64
	for _, folder := range h.folders {
		files, _ := filepath.Glob(filepath.Join(folder, "*.db")) // It fails only for a bad pattern.
		for _, file := range files {
			access := "?mode=ro&_pragma=busy_timeout(30000)"
			if _, err := os.Stat(file + "-wal"); err != nil {
				access = "?immutable=1" // With no log, as under start-dev, a reader's lock would fail the server's writes.
			}
			db, err := sql.Open("sqlite", "file:"+file+access)
			if err != nil {
				return 0, err
			}
			var size int64
			if err := errors.Join(db.QueryRowContext(ctx, query).Scan(&size), db.Close()); err != nil {
				return 0, err
			}
			total += size
		}
	}
	return float64(total) / 1e6, nil
}

// residentMB is the memory of this process's children: a heat's worker and its server.
func residentMB() (float64, error) {
	processes, err := procfs.AllProcs()
	var total int
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == os.Getpid() {
			total += stat.ResidentMemory()
		}
	}
	return float64(total) / 1e6, err
}
