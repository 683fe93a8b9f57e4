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

	// While direct is set, the reader is inside a call of raw and holds fd,
	// and Read does not wait.
	direct bool
	fd     uintptr
	in     transfer
	out    transfer
	// more tells the kernel that another write follows at once.
	more bool

	// SendTimeout bounds how long Write waits for the peer to take a byte. 0
	// is no limit. It is the writer's to set.
	SendTimeout   time.Duration
	writeDeadline atomic.Bool
	blockedSince  atomic.Int64
}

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
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, fmt.Errorf("use socket: %w", err)
	}
	c := &Conn{socket: socket, raw: raw, peer: peer}
	c.out.step = c.sendStep
	return c, nil
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if c.direct {
		return receive(c.fd, p)
	}
	if c.in.step == nil {
		c.in.step = c.receiveStep
	}
	c.in.bytes = p
	err := c.raw.Read(c.in.step)
	c.in.bytes = nil
	if err != nil {
		return 0, err
	}
	return c.in.n, c.in.err
}

func (c *Conn) receiveStep(fd uintptr) bool {
	c.in.n, c.in.err = receive(fd, c.in.bytes)
	return !wouldBlock(c.in.err)
}

// receive returns EAGAIN if nothing has come. That is a temporary net.Error,
// so crypto/tls keeps a partial record and can be asked again.
func receive(fd uintptr, p []byte) (int, error) {
	for {
		switch n, errno := recv(fd, p); {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, errno
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func wouldBlock(err error) bool {
	return err == unix.EAGAIN //nolint:errorlint // never wrapped, and this runs several times a request
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out.bytes, c.out.n = p, 0
	err := c.transmit(&c.out)
	c.out.bytes = nil
	return c.out.n, err
}

func (c *Conn) sendStep(fd uintptr) bool {
	t := &c.out
	for t.n < len(t.bytes) {
		switch n, errno := send(fd, t.bytes[t.n:], c.more); errno {
		case 0:
			t.n += n
		case unix.EINTR:
		case unix.EAGAIN:
			c.block()
			return false
		default:
			t.err = errno
			return true
		}
	}
	return true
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
	gone := true
	_ = c.raw.Control(func(fd uintptr) { gone = hungUp(fd) })
	return gone
}

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() error {
	var shutdownErr error
	err := c.raw.Control(func(fd uintptr) { shutdownErr = unix.Shutdown(int(fd), unix.SHUT_WR) })
	return errors.Join(err, shutdownErr)
}

// Abort closes with a reset, which a peer cannot take for the end of a message.
func (c *Conn) Abort() {
	_ = c.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	_ = c.Close()
}

// Close closes this process's copy of the socket.
func (c *Conn) Close() error { return c.socket.Close() }

// SyscallConn gives the descriptor, for a handover.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.raw, nil }

// Peer is the other end's address. A Unix socket's peer counts as 127.0.0.1.
func (c *Conn) Peer() netip.AddrPort { return c.peer }

// Local is this end's address, in the same terms as Peer.
func (c *Conn) Local() netip.AddrPort {
	var local unix.Sockaddr
	_ = c.raw.Control(func(fd uintptr) { local, _ = unix.Getsockname(int(fd)) })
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
