//go:build !linux

package reload

// becomeSubreaper leaves orphans to init. The keeper follows them by their sockets.
func becomeSubreaper() error { return nil }
