package sock

import (
	"net/netip"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// recv and send never block, so the scheduler need not be told of them. Unlike
// read and write, they also skip the kernel's file layer. x/sys would add
// two frames, and every return after a system call is mispredicted.
func recv(fd uintptr, p []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

func send(fd uintptr, p []byte, more bool) (int, unix.Errno) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if more {
		flags |= unix.MSG_MORE
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	return int(n), errno
}

// hungUp sees a FIN even behind unread data, such as TLS's closing alert.
func hungUp(fd uintptr) bool {
	polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, err := unix.Poll(polled, 0)
	return err == nil && n > 0
}

// accept does without unix.Accept4, which makes a second system call to learn the protocol.
func accept(listener uintptr) (int, netip.AddrPort, error) {
	var peer unix.RawSockaddrAny
	size := uint32(unix.SizeofSockaddrAny)
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, listener, uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return 0, netip.AddrPort{}, errno
	}
	port := uint16(uint8(peer.Addr.Data[0]))<<8 | uint16(uint8(peer.Addr.Data[1]))
	switch peer.Addr.Family {
	case unix.AF_INET:
		return int(fd), netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&peer)).Addr), port), nil
	case unix.AF_INET6:
		return int(fd), netip.AddrPortFrom(netip.AddrFrom16((*unix.RawSockaddrInet6)(unsafe.Pointer(&peer)).Addr).Unmap(), port), nil
	}
	return int(fd), addrPort(nil), nil
}

// MemoryScarce reports whether the kernel is running out of memory for TCP
// buffers (tcp_mem in tcp(7)), which harms every connection on the machine.
func MemoryScarce() bool {
	table, _ := os.ReadFile("/proc/net/protocols")
	for line := range strings.Lines(string(table)) {
		if strings.HasPrefix(line, "TCP ") {
			columns := strings.Fields(line) // protocol, size, sockets, memory, press
			return len(columns) > 4 && columns[4] == "yes"
		}
	}
	return false
}

const tcpKeepIdle = unix.TCP_KEEPIDLE
