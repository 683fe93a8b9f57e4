package conf

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// A file that is renamed into place is whole. One that is written in place
	// can be valid YAML long before it is, so it has to lie still for longer.
	quietAfterRename = 100 * time.Millisecond
	quietAfterWrite  = time.Second

	maxLinks = 40
)

// Watcher reports when a config file has new content.
//
// It watches directories, never the file, so it survives editors that rename
// and any symbolic link on the way being swapped, as Kubernetes does. It
// ignores a file that is missing, blank, still being written, or unchanged.
type Watcher struct {
	path   string
	seen   Sum
	notify *fsnotify.Watcher
	// relevant has the names whose change can change what path leads to.
	relevant map[string]bool
}

// NewWatcher starts to watch the file at path, whose content was loaded. The
// caller must call Run, which frees what the watcher holds.
func NewWatcher(path string, loaded Sum) (*Watcher, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	w := &Watcher{path: absolute, seen: loaded}
	if w.notify, err = fsnotify.NewWatcher(); err != nil {
		return nil, fmt.Errorf("watch %s: %w", path, err)
	}
	if err := w.aim(); err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", path, err), w.notify.Close())
	}
	return w, nil
}

// Run calls changed each time that the file has settled on new content, until ctx ends.
func (w *Watcher) Run(ctx context.Context, changed func()) {
	defer w.notify.Close()
	// The first look finds what changed between loading and watching.
	quiet := quietAfterWrite
	settled := time.NewTimer(quiet)
	defer settled.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-w.notify.Events:
			if !w.relevant[filepath.Clean(event.Name)] {
				continue
			}
			if event.Has(fsnotify.Write) {
				quiet = quietAfterWrite
			} else {
				_ = w.aim() // early, to see writes to a new target; tried again below
				quiet = max(quiet, quietAfterRename)
			}
			settled.Reset(quiet)
		case <-w.notify.Errors: // events were lost
			quiet = quietAfterWrite
			settled.Reset(quiet)
		case <-settled.C:
			if quiet = 0; w.aim() != nil {
				settled.Reset(quietAfterWrite)
			}
			if w.look() {
				changed()
			}
		}
	}
}

// look reports whether the file has content that has not been seen.
func (w *Watcher) look() bool {
	data, err := read(w.path)
	sum := Sum(sha256.Sum256(data))
	if err != nil || len(bytes.TrimSpace(data)) == 0 || sum == w.seen {
		return false
	}
	w.seen = sum
	return true
}

// aim watches the directories of the links that now lead to the file, and of the file.
func (w *Watcher) aim() error {
	w.relevant = map[string]bool{}
	var errs []error
	for _, name := range trail(w.path) {
		dir := filepath.Dir(name)
		w.relevant[name], w.relevant[dir] = true, true
		errs = append(errs, w.notify.Add(dir))
	}
	for _, dir := range w.notify.WatchList() {
		if !w.relevant[dir] {
			_ = w.notify.Remove(dir) // it may be gone already
		}
	}
	return errors.Join(errs...)
}

// trail resolves an absolute path. It returns each link that it follows, and
// last the file itself or the first part of the way that is missing.
func trail(path string) []string {
	var links []string
	at, rest := "/", strings.Split(path, "/")
	for len(rest) > 0 && len(links) < maxLinks {
		at, rest = filepath.Join(at, rest[0]), rest[1:]
		target, err := os.Readlink(at)
		if errors.Is(err, os.ErrNotExist) {
			break
		} else if err != nil {
			continue // not a link
		}
		links = append(links, at)
		rest = append(strings.Split(target, "/"), rest...)
		if at = filepath.Dir(at); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return append(links, at)
}
