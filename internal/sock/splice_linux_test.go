package sock

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyCrowdedPipesUnderBBRTakeTurns(t *testing.T) {
	for _, control := range []string{"reno", "bbr"} {
		from, source := pair(t)
		to, sink := pair(t)
		if err := unix.SetsockoptString(to.socket.fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, control); err != nil {
			t.Logf("this kernel does not offer %s: %v", control, err)
			continue
		}
		sent := make([]byte, 8<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		go func() { _, _ = source.Write(sent) }()
		received := make(chan []byte)
		go func() {
			got, _ := io.ReadAll(sink)
			received <- got
		}()

		pipe := from.Pipe()
		pipe.procs = 0
		for left := len(sent); left > 0; {
			n, err := pipe.Fill(from, int64(left), Uptime(), time.Minute)
			if err == nil {
				err = pipe.Flush(to)
			}
			if err != nil {
				t.Fatal(err)
			}
			left -= n
		}
		_ = to.CloseWrite()
		if got := <-received; !bytes.Equal(got, sent) {
			t.Errorf("%s: the %d bytes that came are not the %d sent", control, len(got), len(sent))
		}

		for procs, want := range []bool{control == "bbr", false} {
			full := Pipe{pool: pipe.pool, held: pipeSize, procs: int32(procs)}
			if turn := full.turn(uintptr(to.socket.fd)); (turn <= maxPacket) != want {
				t.Errorf("%s, one pipe on %d cores: a turn is %d bytes", control, procs, turn)
			}
		}
		pipe.Release()
	}
}
