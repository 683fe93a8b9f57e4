package proxy

import (
	"io"
	"strings"
	"testing"
	"time"

	"edge/internal/policy"
)

func TestHandshakeOnAPlainListenerIsRefusedAsSuch(t *testing.T) {
	t.Parallel()
	conn := dial(t, startFront(t, listen(t).Addr().String(), func(*policy.Config) {}))
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = io.WriteString(conn, "\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03")
	if answer, _ := io.ReadAll(conn); !strings.HasPrefix(string(answer), "HTTP/1.1 400") || !strings.Contains(string(answer), "TLS handshake") {
		t.Errorf("got %q", answer)
	}
}
