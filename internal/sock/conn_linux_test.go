package sock

import (
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyAPromptedWaitAcknowledgesAtOnce(t *testing.T) {
	s, peer := pair(t)
	quickAfterWait := func() bool {
		if err := s.Fill(Uptime(), time.Millisecond); !errors.Is(err, ErrQuiet) {
			t.Fatal(err)
		}
		quick, err := unix.GetsockoptInt(s.socket.fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK)
		if err != nil {
			t.Fatal(err)
		}
		return quick != 0
	}
	if quickAfterWait() {
		t.Error("a new connection spends a packet on acknowledging its request")
	}
	_, _ = io.WriteString(peer, "half a message")
	if err := fill(s); err != nil {
		t.Fatal(err)
	}
	s.Prompt()
	for s.prompt { // a wait may run out before it has looked
		quickAfterWait()
	}
	if !quickAfterWait() {
		t.Error("the peer is left to wait for its acknowledgement")
	}
}
