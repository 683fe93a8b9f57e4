package sock

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

// Not parallel: it depends on which descriptors are free.
func TestConnectionsThatReplaceOthersLeaveTheReserveAlone(t *testing.T) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	l, err := NewListener(socket)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	for range 20 {
		client, err := net.Dial("tcp", socket.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
	}
	_ = l.raw.Control(func(fd uintptr) {
		lowest, _ := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		l.crowdedFrom = lowest + 4
		_ = unix.Close(lowest)
	})

	var held []*Conn
	fill := func() {
		for !l.Crowded() {
			conn, err := l.Accept()
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close() })
			held = append(held, conn)
		}
	}
	fill()
	full := len(held)
	for range 3 {
		_ = held[0].Close()
		held = held[1:]
		fill()
	}
	if len(held) > full {
		t.Errorf("the listener was full with %d connections, and now has %d", full, len(held))
	}
}
