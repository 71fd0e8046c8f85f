package jobstore

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ownerPrefix begins the name of an owner file. The file names the owner's host and boot,
// is locked while the process lives, and has the time of the lease's last renewal.
const ownerPrefix = "owner-"

// getHostAndBoot identifies this host and its current boot. Without a boot id, each process gets a unique one.
var getHostAndBoot = sync.OnceValues(func() (host, boot string) {
	host, _ = os.Hostname()
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		return host, strings.TrimSpace(string(id))
	}
	return host, rand.Text()
})

// listOwnerFiles returns the paths of a job's owner files, except ownPath.
func listOwnerFiles(directory, ownPath string) (paths []string, err error) {
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if path := filepath.Join(directory, entry.Name()); strings.HasPrefix(entry.Name(), ownerPrefix) && path != ownPath {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// isOwnerDead is true only for an unlocked file of this machine, because some file systems do not share locks between machines.
func isOwnerDead(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return false
	}
	content, err := os.ReadFile(path)
	ownerHost, ownerBoot, complete := strings.Cut(string(content), "\n")
	host, boot := getHostAndBoot()
	return err == nil && (!complete || ownerHost == host || ownerBoot == boot)
}

// heartbeatTracker measures the age of leases with this machine's clock only.
type heartbeatTracker struct {
	mutex      sync.Mutex
	heartbeats map[string]heartbeat // by the owner file's name
}

type heartbeat struct{ modifiedAt, firstSeen, lastSeen time.Time }

// measureAge returns for how long this process has seen the same modification time on an owner file.
func (t *heartbeatTracker) measureAge(path string) time.Duration {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	now, name := time.Now(), filepath.Base(path)
	latestHeartbeat, found := t.heartbeats[name]
	if !found {
		maps.DeleteFunc(t.heartbeats, func(_ string, h heartbeat) bool { return now.Sub(h.lastSeen) > time.Minute })
	}
	if !latestHeartbeat.modifiedAt.Equal(info.ModTime()) {
		latestHeartbeat.modifiedAt, latestHeartbeat.firstSeen = info.ModTime(), now
	}
	latestHeartbeat.lastSeen = now
	t.heartbeats[name] = latestHeartbeat
	return now.Sub(latestHeartbeat.firstSeen)
}

// checkOwners returns ErrOwned if an owner other than ownPath may be alive and has renewed its lease within timeout.
func (t *heartbeatTracker) checkOwners(directory, ownPath string, timeout time.Duration) error {
	paths, err := listOwnerFiles(directory, ownPath)
	for _, path := range paths {
		if !isOwnerDead(path) && t.measureAge(path) < timeout {
			return ErrOwned
		}
	}
	return err
}
