package sock

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestDialReachesEachKindOfAddress(t *testing.T) {
	for _, c := range []struct{ network, address, prefix string }{
		{"tcp", "127.0.0.1:0", ""}, {"tcp", "[::1]:0", ""}, {"unix", filepath.Join(t.TempDir(), "s"), "unix:"},
	} {
		listener, err := net.Listen(c.network, c.address)
		if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
			continue // a machine without IPv6
		} else if err != nil {
			t.Fatal(err)
		}
		addr := c.prefix + listener.Addr().String()
		conn, err := Dial(addr, time.Minute, t.Context)
		if err != nil {
			t.Fatal(err)
		}
		peer, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(peer, "hello")
		_, _ = peer.Close(), listener.Close()
		if got, err := io.ReadAll(conn); string(got) != "hello" || conn.Close() != nil {
			t.Errorf("%s: read %q, %v", addr, got, err)
		}
		if _, err := Dial(addr, time.Minute, context.Background); !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ENOENT) {
			t.Errorf("%s: with no listener, got %v", addr, err)
		}
	}
}

func TestUnspecifiedIPv6AddressReachesAnIPv4Listener(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	conn, err := Dial("[::]:"+port, time.Minute, t.Context)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}
