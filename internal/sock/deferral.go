package sock

import (
	"sync"
	"time"
)

const (
	// busyRate is the connections a second from which deferring saves enough to be worth a slower close.
	busyRate = 1000
	// deferSeconds is the least that Linux offers. It then repeats its SYN-ACK,
	// and the client's answer queues the connection, all within longestDeferral.
	deferSeconds    = 1
	longestDeferral = deferSeconds*time.Second + 250*time.Millisecond
)

// deferral has the kernel hold each new connection of a busy listener until its
// first bytes have come (TCP_DEFER_ACCEPT in tcp(7)). A connection then costs one
// wake-up, and need not join the poller. Closing the listener would reset those
// that are held, so a quiet one, which has little to gain, does without.
//
// The option stays on until StopDeferring, and is the socket's own: it outlives an upgrade.
type deferral struct {
	// accepted counts the connections since the Uptime in since.
	accepted int
	since    time.Duration

	mu      sync.Mutex
	allowed bool
	// heldUntil is the Uptime by which the last that was held is queued.
	heldUntil time.Duration
}

func (d *deferral) count(listener int) {
	if d.accepted++; d.accepted < busyRate {
		return
	}
	now := Uptime()
	busy := now-d.since <= time.Second
	d.accepted, d.since = 0, now

	d.mu.Lock()
	defer d.mu.Unlock()
	if busy && d.allowed {
		setDeferAccept(listener, deferSeconds)
		d.allowed = false // or this could undo what a new process has just set
	}
}

// AllowDeferring is for a listener whose clients speak first.
func (l *Listener) AllowDeferring() {
	d := &l.deferral
	d.mu.Lock()
	defer d.mu.Unlock()
	d.allowed = true
}

// StopDeferring returns how long the listener must go on accepting to get
// every connection that the kernel holds.
func (l *Listener) StopDeferring() time.Duration {
	d := &l.deferral
	d.mu.Lock()
	defer d.mu.Unlock()
	d.allowed = false
	_ = l.raw.Control(func(fd uintptr) {
		if defersAccept(int(fd)) {
			setDeferAccept(int(fd), 0)
			d.heldUntil = Uptime() + longestDeferral
		}
	})
	return max(d.heldUntil-Uptime(), 0)
}
