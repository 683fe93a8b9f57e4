package sock

import (
	"bytes"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// riders are two streams on a shuttle, and their peers.
type riders struct {
	*Ride
	a, b         *Stream
	peerA, peerB net.Conn
	carried      atomic.Int64
}

func board(t *testing.T, shuttle *Shuttle) *riders {
	t.Helper()
	r := new(riders)
	r.a, r.peerA = pair(t)
	r.b, r.peerB = pair(t)
	if err := errors.Join(r.a.Socket().SetReadDeadline(time.Time{}), r.peerB.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		t.Fatal(err)
	}
	if r.Ride = shuttle.Board(r.a, r.b, func(_ *Stream, n int, _ time.Duration) { r.carried.Add(int64(n)) }); r.Ride == nil {
		t.Fatal("the shuttle refused")
	}
	return r
}

func (r *riders) awaitEnd(t *testing.T) {
	t.Helper()
	select {
	case <-r.recall:
	case <-time.After(time.Minute):
		t.Fatal("the ride has not ended")
	}
	r.leave(t)
}

// leave ends a ride on which neither socket may have failed.
func (r *riders) leave(t *testing.T) {
	t.Helper()
	r.Wait(0)
	if err := errors.Join(r.a.socket.Fault(), r.b.socket.Fault()); err != nil {
		t.Fatal(err)
	}
}

func TestShuttleKeepsItsRidersApart(t *testing.T) {
	shuttle := new(Shuttle)
	var all []*riders
	for range 200 {
		all = append(all, board(t, shuttle))
	}
	for i, r := range all {
		_, _ = r.peerA.Write([]byte{byte(i)})
	}
	for i, r := range all {
		got := make([]byte, 1)
		if _, err := r.peerB.Read(got); err != nil || got[0] != byte(i) {
			t.Fatalf("rider %d got %v, %v", i, got, err)
		}
		r.leave(t)
	}
	if len(shuttle.lanes) > 0 {
		t.Errorf("%d lanes are left", len(shuttle.lanes))
	}
}

func TestAnyUseOfASocketEndsItsRide(t *testing.T) {
	for name, use := range map[string]func(*Stream){
		"wake":     (*Stream).Wake,
		"abort":    func(s *Stream) { s.Socket().Abort() },
		"deadline": func(s *Stream) { _ = s.Socket().SetWriteDeadline(time.Now()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := board(t, new(Shuttle))
			use(r.b)
			r.awaitEnd(t)
		})
	}
}

func TestWhatTheShuttleCannotWriteStaysInItsStream(t *testing.T) {
	r := board(t, new(Shuttle))
	if err := unix.SetsockoptInt(r.b.socket.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1); err != nil {
		t.Fatal(err)
	}
	var sent []byte
	for len(r.recall) == 0 { // one at a time, so that no read fills the buffer
		if r.carried.Load() == int64(len(sent)) {
			message := bytes.Repeat([]byte{byte(len(sent) % 251)}, 9001)
			_, _ = r.peerA.Write(message)
			sent = append(sent, message...)
		}
		runtime.Gosched()
	}
	r.awaitEnd(t)
	if len(r.a.Buffered()) == 0 {
		t.Fatal("the ride ended with nothing unsent")
	}
	got := make([]byte, r.carried.Load())
	_, _ = io.ReadFull(r.peerB, got)
	_ = r.peerA.Close()
	rest, err := io.ReadAll(r.a.Detach())
	if !bytes.Equal(slices.Concat(got, rest), sent) {
		t.Errorf("%d bytes were carried and %d are left, of %d: %v", len(got), len(rest), len(sent), err)
	}
}

func TestShuttleRefusesAUnixSocket(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(ends[1])
	local := NewStream(&Conn{fd: ends[0]}, new(Buffers), SmallBuffer)
	defer local.Close()
	tcp, _ := pair(t)
	if shuttle := new(Shuttle); shuttle.Board(local, tcp, nil) != nil || shuttle.Board(tcp, local, nil) != nil {
		t.Error("it has boarded")
	}
}
