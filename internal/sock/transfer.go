package sock

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// transfer holds the arguments and results of a callback of RawConn, which
// would allocate if it were a new closure each time.
type transfer struct {
	bytes []byte
	n     int
	err   error
	step  func(fd uintptr) bool
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if c.direct {
		return c.readDirect(p)
	}
	if err := c.join(); err != nil {
		return 0, err
	}
	if c.in.step == nil {
		c.in.step = func(uintptr) bool {
			c.in.n, c.in.err = c.receive(c.in.bytes)
			return !wouldBlock(c.in.err)
		}
	}
	c.in.bytes = p
	err := c.raw.Read(c.in.step)
	c.in.bytes = nil
	if err != nil {
		return 0, err
	}
	return c.in.n, c.in.err
}

func (c *Conn) readDirect(p []byte) (int, error) {
	if c.thrifty && c.drained {
		return 0, unix.EAGAIN
	}
	n, err := c.receive(p)
	c.drained = n < len(p)
	return n, err
}

// receive returns EAGAIN if nothing has come. That is a temporary net.Error,
// so crypto/tls keeps a partial record and can be asked again.
func (c *Conn) receive(p []byte) (int, error) {
	for {
		n, errno := recv(c.hold(), p)
		c.hear(errno)
		c.release()
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, failure(errno)
		case n == 0:
			return 0, cmp.Or(c.Fault(), io.EOF)
		default:
			return n, nil
		}
	}
}

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

func failure(errno unix.Errno) error {
	if errno == unix.EBADF {
		return net.ErrClosed
	}
	return errno
}

func wouldBlock(err error) bool {
	return err == unix.EAGAIN //nolint:errorlint // never wrapped, and this runs several times a request
}

// cork has the next size bytes sent in as few packets as they fit in, though they
// take several writes. TLS only adds bytes, so it cannot leave the last ones waiting.
func (c *Conn) cork(size int) {
	if int64(size) > c.corked.Load() {
		c.corked.Store(int64(size))
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out.bytes, c.out.n, c.out.err = p, 0, nil
	c.more = c.corked.Load() > 0 && c.corked.Add(-int64(len(p))) > 0
	// Only the poller knows whether a deadline has passed.
	if c.writeDeadline.Load() || !c.sendReady() {
		if c.out.step == nil {
			c.out.step = c.sendStep
		}
		c.out.err = c.transmit(&c.out)
	}
	c.out.bytes = nil
	return c.out.n, c.out.err
}

// sendReady sends as much as there is room for, and reports whether the write is over.
func (c *Conn) sendReady() bool {
	for t := &c.out; t.n < len(t.bytes); {
		switch n, errno := c.sendOnce(t.bytes[t.n:]); errno {
		case 0:
			t.n += n
		case unix.EINTR:
		case unix.EAGAIN:
			return false
		default:
			t.err = failure(errno)
			return true
		}
	}
	return true
}

func (c *Conn) sendOnce(p []byte) (int, unix.Errno) {
	n, errno := send(c.hold(), p, c.more)
	c.hear(errno)
	c.release()
	return max(n, 0), errno
}

// hear keeps an error that ends the connection. EPIPE is not one: it follows a clean end.
func (c *Conn) hear(errno unix.Errno) {
	if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR && errno != unix.EPIPE && errno != unix.EBADF {
		c.fault.CompareAndSwap(0, uintptr(errno))
	}
}

// Fault is the reset or timeout that a read or a write has met, or nil. It waits
// for any system call that is under way, which may just have heard.
func (c *Conn) Fault() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errorOf(unix.Errno(c.fault.Load()))
}

func (c *Conn) sendStep(uintptr) bool {
	done := c.sendReady()
	if !done {
		c.block()
	}
	return done
}

// transmit runs t.step until it is done, or makes no progress for SendTimeout.
func (c *Conn) transmit(t *transfer) error {
	if err := c.join(); err != nil {
		return err
	}
	t.err = nil
	for {
		err := c.raw.Write(t.step)
		retry := err != nil && errors.Is(err, os.ErrDeadlineExceeded) && !c.writeDeadline.Load() && c.progresses(t)
		if c.blockedSince.Load() != 0 {
			c.blockedSince.Store(0)
			c.setSendDeadline(time.Time{})
		}
		if !retry {
			return cmp.Or(err, t.err)
		}
	}
}

// progresses tries once more after a timeout. The kernel reports room only when
// much of its buffer is free, so a slow peer may have read with no event.
func (c *Conn) progresses(t *transfer) bool {
	before := t.n
	_ = c.raw.Control(func(fd uintptr) { t.step(fd) })
	return t.n > before
}

// block notes that the writer is about to wait. Only such a write pays for a timer.
func (c *Conn) block() {
	c.blockedSince.Store(int64(Uptime()))
	if c.SendTimeout > 0 {
		c.setSendDeadline(time.Now().Add(c.SendTimeout))
	}
}

// setSendDeadline gives way to a deadline from SetWriteDeadline, even one that is set meanwhile.
func (c *Conn) setSendDeadline(t time.Time) {
	if c.SendTimeout == 0 || c.writeDeadline.Load() {
		return
	}
	_ = c.socket.SetWriteDeadline(t)
	if c.writeDeadline.Load() {
		_ = c.socket.SetWriteDeadline(time.Unix(1, 0))
	}
}

// BlockedSince is the Uptime since which a write has waited for the peer, or 0.
func (c *Conn) BlockedSince() time.Duration { return time.Duration(c.blockedSince.Load()) }
