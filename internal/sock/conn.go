// Package sock is the socket layer under the carriers and tunnels.
//
// It runs on Go's poller, but makes its own system calls, so that reading and
// writing allocate nothing, a waiting connection holds no buffer, and another
// goroutine can wake a reader without closing its socket. Every timeout here
// measures silence, never total length.
package sock

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Socket is a stream socket that Go's poller knows: *net.TCPConn,
// *net.UnixConn, or an *os.File in non-blocking mode.
type Socket interface {
	syscall.Conn
	io.Closer
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Conn is a net.Conn for one reader and one writer at a time.
type Conn struct {
	socket Socket
	raw    syscall.RawConn
	peer   netip.AddrPort

	// A system call that does not wait uses fd under mu's read lock, and so does
	// without raw's layers: after such a call every return is mispredicted.
	mu sync.RWMutex
	fd int // closedFD after Close

	// While direct is set, Read does not wait.
	direct  bool
	in, out transfer
	// more tells the kernel that another write follows at once.
	more bool

	// SendTimeout bounds how long Write waits for the peer to take a byte. 0
	// is no limit. It is the writer's to set.
	SendTimeout   time.Duration
	writeDeadline atomic.Bool
	blockedSince  atomic.Int64
}

const closedFD = -1

// transfer holds the arguments and results of a callback of RawConn, which
// would allocate if it were a new closure each time.
type transfer struct {
	bytes []byte
	n     int
	err   error
	step  func(fd uintptr) bool
}

// NewConn takes over socket, which is connected to peer.
func NewConn(socket Socket, peer netip.AddrPort) (*Conn, error) {
	c := &Conn{socket: socket, peer: peer}
	var err error
	if c.raw, err = socket.SyscallConn(); err == nil {
		err = c.raw.Control(func(fd uintptr) { c.fd = int(fd) })
	}
	if err != nil {
		return nil, fmt.Errorf("use socket: %w", err)
	}
	return c, nil
}

// hold returns the descriptor, which stays open until release. After Close, it
// is one that every system call refuses.
func (c *Conn) hold() int {
	c.mu.RLock()
	return c.fd
}

func (c *Conn) release() { c.mu.RUnlock() }

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if c.direct {
		return c.receive(p)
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

// receive returns EAGAIN if nothing has come. That is a temporary net.Error,
// so crypto/tls keeps a partial record and can be asked again.
func (c *Conn) receive(p []byte) (int, error) {
	for {
		n, errno := recv(c.hold(), p)
		c.release()
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, failure(errno)
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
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

func (c *Conn) Write(p []byte) (int, error) {
	c.out.bytes, c.out.n, c.out.err = p, 0, nil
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
		n, errno := send(c.hold(), t.bytes[t.n:], c.more)
		c.release()
		switch errno {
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

func (c *Conn) sendStep(uintptr) bool {
	done := c.sendReady()
	if !done {
		c.block()
	}
	return done
}

// transmit runs t.step until it is done, or makes no progress for SendTimeout.
func (c *Conn) transmit(t *transfer) error {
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

// PeerGone reports whether the peer has stopped sending or the socket is
// closed. It reads nothing, so any goroutine may call it.
func (c *Conn) PeerGone() bool {
	defer c.release()
	fd := c.hold()
	return fd == closedFD || hungUp(fd)
}

// Acknowledge has what has come acknowledged now, and not with the next write.
// A peer that follows Nagle's algorithm sends nothing more until then, which
// would otherwise be after 40 ms.
func (c *Conn) Acknowledge() {
	defer c.release()
	setQuickAck(c.hold(), true)
}

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() error {
	defer c.release()
	return unix.Shutdown(c.hold(), unix.SHUT_WR)
}

// Abort closes with a reset, which a peer cannot take for the end of a message.
func (c *Conn) Abort() {
	_ = unix.SetsockoptLinger(c.hold(), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	c.release()
	_ = c.Close()
}

// Close closes this process's copy of the socket.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.fd = closedFD
	c.mu.Unlock()
	return c.socket.Close()
}

// SyscallConn gives the descriptor, for a handover.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.raw, nil }

// Peer is the other end's address. A Unix socket's peer counts as 127.0.0.1.
func (c *Conn) Peer() netip.AddrPort { return c.peer }

// Local is this end's address, in the same terms as Peer.
func (c *Conn) Local() netip.AddrPort {
	defer c.release()
	local, _ := unix.Getsockname(c.hold())
	return addrPort(local)
}

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	default:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
	}
}

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.Local()) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.socket.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn. While it is set, SendTimeout does not apply.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline.Store(!t.IsZero())
	return c.socket.SetWriteDeadline(t)
}
