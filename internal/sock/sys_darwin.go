package sock

import (
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

func recv(fd int, p []byte) (int, unix.Errno) { return withErrno(unix.Read(fd, p)) }

func send(fd int, p []byte, _ bool) (int, unix.Errno) { return withErrno(unix.Write(fd, p)) }

func shutDown(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) }

func closeSocket(fd int) error { return unix.Close(fd) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}

func hungUp(fd int) bool {
	polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	_, err := unix.Poll(polled, 0)
	return err == nil && polled[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
}

// polls reports whether fd has one of the events, or an error, now.
func polls(fd int, events int16) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0); !errors.Is(err, unix.EINTR) {
			return err == nil && n > 0
		}
	}
}

func setQuickAck(int, bool) {}

func setDeferAccept(int, int) {}

func defersAccept(int) bool { return false }

func newSocket(family int) (int, error) {
	return withFlags(func() (int, error) { return unix.Socket(family, unix.SOCK_STREAM, 0) })
}

func accept(listener uintptr) (int, netip.AddrPort, error) {
	var peer unix.Sockaddr
	fd, err := withFlags(func() (fd int, err error) {
		fd, peer, err = unix.Accept(int(listener))
		return fd, err
	})
	return fd, addrPort(peer), err
}

// withFlags sets what Linux sets as it makes a socket. A fork between the calls would leak it.
func withFlags(open func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err == nil {
		unix.CloseOnExec(fd)
		_ = unix.SetNonblock(fd, true)
	}
	return fd, err
}

// MemoryScarce is not known on this system.
func MemoryScarce() bool { return false }

const tcpKeepIdle = unix.TCP_KEEPALIVE
