package sock

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// fullListener has no room in its queue, so Linux drops the SYNs that come.
func fullListener(t *testing.T) *net.TCPListener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	raw, err := listener.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	_ = raw.Control(func(fd uintptr) { err = unix.Listen(int(fd), 0) })
	first, dialErr := net.Dial("tcp", listener.Addr().String())
	if err := errors.Join(err, dialErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = first.Close() })
	return listener
}

func TestDialThatHasToWait(t *testing.T) {
	t.Parallel()
	listener := fullListener(t)
	addr := listener.Addr().String()
	if _, err := Dial(addr, time.Millisecond, t.Context); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("after its timeout, got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := Dial(addr, 0, func() context.Context { go cancel(); return ctx }); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled, got %v", err)
	}
	conn, err := Dial(addr, time.Minute, func() context.Context {
		if first, err := listener.Accept(); err == nil { // makes room for the next SYN
			_ = first.Close()
		}
		return t.Context()
	})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if conn.writeDeadline.Load() {
		t.Error("the connection has kept the dial's deadline")
	}
}
