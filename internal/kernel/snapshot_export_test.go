package kernel

import "time"

// LimitSnapshots lowers the limits on the kernel's snapshots and restores. Zero keeps the usual one.
func (k *Kernel) LimitSnapshots(d time.Duration, bytes int64) { k.limits = snapshotLimits{d, bytes} }
