package workers

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// smallestDiskUser spares sessions whose end would free too little to help.
const smallestDiskUser = 64 << 20

// guardDisk keeps sandboxes from filling the disk that all of them need. Their
// limits may add up to more than it holds, since few ever reach theirs. When
// space is short, the worker takes no new session and ends its largest.
func (w *worker) guardDisk(context.Context) error {
	// No session is to be ended for room that only warm sandboxes' images take.
	w.images.Evict()
	freeing := w.images.Crowded() && w.warm.ForgetImages()
	free, err := host.FreeDiskMiB(w.Layout.Data)
	if err != nil {
		return err
	}
	low := free < w.MinFreeDiskMiB
	if w.diskLow.Swap(low) != low {
		w.Log.Warn("free disk space crossed the minimum", "free_mib", free, "taking_sessions", !low)
		w.requestSync()
		w.warm.Wake()
	}
	if !low || freeing {
		return nil
	}
	var largest *session
	most := int64(smallestDiskUser)
	for _, s := range w.allSessions() {
		if used := w.runtime.DiskUsed(s.sandboxID()) + treeSize(s.dir()); used > most {
			largest, most = s, used
		}
	}
	if largest != nil {
		largest.stop(wire.End{Reason: wire.EndDiskPressure, Detail: fmt.Sprintf(
			"the worker's disk was nearly full, and this session used the most of it: %d MiB", most>>20)})
		select {
		case <-largest.gone:
		case <-time.After(10 * time.Second):
		}
	}
	return nil
}

func treeSize(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
