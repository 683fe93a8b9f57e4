// Package tunnel carries bytes both ways between a client and an endpoint: after
// a 101, and for TCP listeners.
//
// No byte is lost that came with a handshake, a half-close is passed on as a
// half-close and a reset as a reset, and a plain tunnel can move to another
// process at any moment, even in the middle of a write.
package tunnel

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"edge/drain"
	"edge/internal/inbound"
	"edge/internal/policy"
	"edge/internal/sock"
)

type tunnel struct {
	client *inbound.Conn
	link   *policy.Link
	// up is from the client, down is to it.
	up, down direction

	lastActive atomic.Int64 // in sock.Uptime
	// pausing stops both directions where they are, so that the tunnel can move.
	pausing atomic.Bool
	pause   sync.Once
}

type direction struct {
	from, to *sock.Stream
	done     bool
}

// Start runs a tunnel until both directions have ended or it has moved, and then ends client and link.
func Start(client *inbound.Conn, link *policy.Link) { Resume(client, link, drain.TunnelParcel{}) }

// Switch passes the exchange's 101 to the client, finishes the exchange, and starts its tunnel.
func Switch(client *inbound.Conn, x *policy.Exchange) {
	link := x.Link()
	_, err := client.Stream.Write(x.Response.AppendHead(nil, false, ""))
	x.Finish(err)
	Start(client, link) // ends at once if that write failed
}

// Resume is Start for a tunnel that another process has handed over.
func Resume(client *inbound.Conn, link *policy.Link, state drain.TunnelParcel) {
	t := &tunnel{
		client: client,
		link:   link,
		up:     direction{from: client.Stream, to: link.Stream, done: state.ClientDone},
		down:   direction{from: link.Stream, to: client.Stream, done: state.EndpointDone},
	}
	client.Stream.Socket().SendTimeout, link.Stream.Socket().SendTimeout = link.Idle, link.Idle
	client.Stream.AllowBulk()
	link.Stream.AllowBulk()
	t.lastActive.Store(int64(sock.Uptime()))
	client.Tracked.Set(drain.Tunnel, 0)
	client.Tracked.OnOrder(t.obey)
	// A new goroutine leaves behind the large stack that the handshake grew.
	go t.run()
}

func (t *tunnel) run() {
	unwatch := context.AfterFunc(t.link.Ended, t.abort)
	t.obey()
	// A tunnel is offered only once, so a second round runs to the end.
	if paused := t.pumpBoth(); paused && !t.move() {
		t.pumpBoth()
	}
	unwatch()
	_ = t.link.Stream.Socket().Close()
	t.link.End()
	t.client.Drop()
}

// pumpBoth reports whether it was paused with a direction still open.
func (t *tunnel) pumpBoth() (paused bool) {
	var other sync.WaitGroup
	other.Go(func() { t.pump(&t.down) })
	t.pump(&t.up)
	other.Wait()
	return !t.up.done || !t.down.done
}

func (t *tunnel) pump(d *direction) {
	for !d.done && !t.pausing.Load() {
		if pending := d.from.Buffered(); len(pending) > 0 {
			t.write(d, pending)
		} else {
			t.read(d)
		}
	}
}

func (t *tunnel) write(d *direction, pending []byte) {
	n, err := d.to.Write(pending)
	d.from.Consume(n)
	t.lastActive.Store(int64(sock.Uptime()))
	if d == &t.up {
		t.link.Count(n, 0)
	} else {
		t.link.Count(0, n)
	}
	switch {
	case err == nil:
	case !errors.Is(err, os.ErrDeadlineExceeded):
		// That side has gone. What it sent before may still be on its way in the other direction.
		d.done = true
	case !t.pausing.Load():
		d.done = true
		t.abort()
	}
}

func (t *tunnel) read(d *direction) {
	now, wait := sock.Uptime(), time.Hour
	if t.link.Idle > 0 {
		wait = time.Duration(t.lastActive.Load()) + t.link.Idle - now
	}
	if wait <= 0 {
		d.done = true
		_, _ = d.from.Socket().Close(), d.to.Socket().Close()
		return
	}
	switch err := d.from.Fill(now, wait); {
	case err == nil, errors.Is(err, sock.ErrQuiet):
	case errors.Is(err, io.EOF):
		d.done = true
		_ = d.to.CloseWrite()
	default:
		d.done = true
		t.abort()
	}
}

func (t *tunnel) abort() {
	t.client.Stream.Socket().Abort()
	t.link.Stream.Socket().Abort()
}

// obey acts on the tracker's order. A drain lets a tunnel run until it is cut.
func (t *tunnel) obey() {
	switch tracked := t.client.Tracked; {
	case tracked.Cut():
		t.link.Stream.Socket().Abort()
	case tracked.CanMove() && t.client.Stream.Plain() && t.link.Stream.Plain():
		t.pause.Do(func() {
			t.pausing.Store(true)
			// Writes are stopped too: one may be waiting for the other direction to flow.
			t.setWriteDeadline(time.Unix(1, 0))
			t.client.Stream.Wake()
			t.link.Stream.Wake()
		})
	}
}

func (t *tunnel) setWriteDeadline(deadline time.Time) {
	_ = t.client.Stream.Socket().SetWriteDeadline(deadline)
	_ = t.link.Stream.Socket().SetWriteDeadline(deadline)
}

// move offers the paused tunnel to the next process, and lets it run on if that refuses.
func (t *tunnel) move() (moved bool) {
	t.pause.Do(func() {}) // waits until the pause is complete
	parcel := t.client.Parcel()
	parcel.Tunnel = &drain.TunnelParcel{
		Service: t.link.Service, Endpoint: t.link.Endpoint, Pending: t.link.Stream.Buffered(),
		ClientDone: t.up.done, EndpointDone: t.down.done,
	}
	if t.client.Tracked.Move(parcel, t.client.Stream.Socket(), t.link.Stream.Socket()) {
		return true
	}
	t.setWriteDeadline(time.Time{})
	t.pausing.Store(false)
	return false
}
