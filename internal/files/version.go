// Package files reads a config and the small files that it names, and tells cheaply whether one has changed.
package files

import "golang.org/x/sys/unix"

// Version compares equal for as long as a path leads to the same, untouched
// file. A write, a rename over it, a swapped symlink, and a change of owner or
// mode each give a new one. The zero value stands for a file that cannot be reached.
type Version struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// VersionOf returns the version of the file at path, following symlinks.
func VersionOf(path string) Version {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return Version{}
	}
	return Version{inode: stat.Ino, size: stat.Size, changed: stat.Ctim}
}
