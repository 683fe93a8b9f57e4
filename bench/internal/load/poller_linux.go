package load

import (
	"errors"
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poller is an event loop, for the loads that Go's timers or goroutines would distort.
type poller struct {
	epoll   int
	sources []source
	events  []unix.EpollEvent
}

type source struct {
	fd    int
	ready func(fd int) error
}

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{epoll: epoll}, err
}

// watch takes over fd, and calls ready whenever more has come. That must read all of it.
func (p *poller) watch(fd int, ready func(fd int) error) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(len(p.sources))}
	p.sources, p.events = append(p.sources, source{fd, ready}), append(p.events, unix.EpollEvent{})
	return unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &event)
}

// adopt is watch for a plain connection, which it takes out of Go's poller.
func (p *poller) adopt(conn net.Conn, ready func(fd int) error) (fd int, _ error) {
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return 0, err
	}
	return fd, p.watch(fd, ready)
}

// turn waits a second at most, and deals with what has come.
func (p *poller) turn() error {
	n, err := unix.EpollWait(p.epoll, p.events, 1000)
	if errors.Is(err, unix.EINTR) {
		return nil
	} else if err != nil {
		return err
	}
	for _, event := range p.events[:n] {
		s := p.sources[event.Fd]
		if err := s.ready(s.fd); err != nil {
			return err
		}
	}
	return nil
}

func (p *poller) close() {
	for _, s := range p.sources {
		unix.Close(s.fd)
	}
	unix.Close(p.epoll)
}

// readInto appends what has come to buf, which must have room for it.
func readInto(buf []byte, fd int) ([]byte, error) {
	n, err := transfer(unix.SYS_RECVFROM, fd, buf[len(buf):cap(buf)])
	if n == 0 {
		return buf, errors.Join(errors.New("a connection ended"), err)
	}
	return buf[:len(buf)+n], nil
}

// write is for a message that is sure to find room.
func write(fd int, message []byte) error {
	if n, err := transfer(unix.SYS_SENDTO, fd, message); n < len(message) {
		return errors.Join(io.ErrShortWrite, err)
	}
	return nil
}

// transfer skips the scheduler and the kernel's file layer, so that the load costs less than any proxy.
func transfer(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
