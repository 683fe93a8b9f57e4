package reload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	pidFile  = "edge.pid"
	lockFile = "edge.lock"
)

// StateDir returns the absolute path of the state directory: flag, else
// $EDGE_STATE_DIR, else systemd's $STATE_DIRECTORY, else the user's XDG state
// directory. It creates nothing.
func StateDir(flag string) (string, error) {
	fromSystemd, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":")
	for _, dir := range []string{flag, os.Getenv("EDGE_STATE_DIR"), fromSystemd} {
		if dir != "" {
			return filepath.Abs(dir)
		}
	}
	if xdg := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(xdg) {
		return filepath.Join(xdg, "edge"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no state directory (%w): name one with --state-dir", err)
	}
	return filepath.Join(home, ".local", "state", "edge"), nil
}

// lockDir returns the file that holds the lock on dir for as long as any
// process has it open.
func lockDir(dir string) (*os.File, error) {
	lock, err := openLock(dir)
	if err != nil {
		return nil, fmt.Errorf("state directory: %w (name another with --state-dir)", err)
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	holder := "another edge"
	if pid, err := ReadPID(dir); err == nil {
		holder = fmt.Sprintf("another edge, process %d,", pid)
	}
	return nil, fmt.Errorf("%s is using the state directory %s: stop it, or give this one its own with --state-dir", holder, dir)
}

func openLock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// An empty directory was made for edge. One that holds other things, such
	// as /tmp, is not edge's to close off. Nor is a volume that another user owns.
	if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 {
		if info, err := os.Stat(dir); err == nil && info.Mode()&fs.ModeSticky == 0 {
			_ = os.Chmod(dir, 0o700)
		}
	}
	return os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
}

// ReadPID returns the process to signal. After a crash it may no longer exist.
func ReadPID(dir string) (int, error) {
	path := filepath.Join(dir, pidFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 0 {
		return 0, fmt.Errorf("%s holds no process id", path)
	}
	return pid, nil
}

// writePID replaces the file in one step. It does not sync: a process id means
// nothing after a power cut, and an upgrade should not wait for the disk.
func writePID(dir string, pid int) error {
	fresh, err := os.CreateTemp(dir, "."+pidFile)
	if err != nil {
		return fmt.Errorf("write the pid file: %w", err)
	}
	_, err = fmt.Fprintln(fresh, pid)
	if err = errors.Join(err, fresh.Chmod(0o644), fresh.Close()); err == nil {
		err = os.Rename(fresh.Name(), filepath.Join(dir, pidFile))
	}
	if err != nil {
		_ = os.Remove(fresh.Name())
		return fmt.Errorf("write the pid file: %w", err)
	}
	return nil
}

// removePID removes the pid file if it names pid.
func removePID(dir string, pid int) error {
	if named, _ := ReadPID(dir); named != pid {
		return nil
	}
	return os.Remove(filepath.Join(dir, pidFile))
}
