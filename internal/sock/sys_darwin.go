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

func accept(fd uintptr) (int, netip.AddrPort, error) {
	// Without accept4, a fork between these calls would leak the socket.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	accepted, peer, err := unix.Accept(int(fd))
	if err == nil {
		unix.CloseOnExec(accepted)
		_ = unix.SetNonblock(accepted, true)
	}
	return accepted, addrPort(peer), err
}

// MemoryScarce is not known on this system.
func MemoryScarce() bool { return false }

const tcpKeepIdle = unix.TCP_KEEPALIVE
