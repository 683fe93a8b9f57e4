package limits

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"edge/integration/harness"
)

func headOfSize(size int) string {
	return halfAHead + strings.Repeat("x", size-len(halfAHead)-4) + "\r\n\r\n"
}

func TestHeadMayBeExactlyAsLargeAsTheLimit(t *testing.T) {
	t.Parallel()
	backend := harness.Echo(t, "app")
	for limit, config := range map[int]string{64 << 10: "", 2 << 10: "limits: {head_size: 2KiB}"} {
		s := start(t, backend.Addr, config)
		expectStatus(t, s.dial().Exchange(headOfSize(limit)), http.StatusOK)
		expectStatus(t, s.dial().Exchange(headOfSize(limit+1)), http.StatusRequestHeaderFieldsTooLarge)
	}
}

func TestEndlessHeadIsRefusedBeforeItEnds(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, carrier string) {
		s := start(t, harness.Echo(t, "app").Addr, carrier)
		expectStatus(t, s.dial().Exchange(headOfSize(64<<10)), http.StatusOK)
		for _, endless := range []string{
			halfAHead + strings.Repeat("x", 80<<10), halfAHead + strings.Repeat("x\r\nA: ", 16<<10), "GET /" + strings.Repeat("x", 80<<10),
		} {
			expectStatus(t, s.dial().Exchange(endless), http.StatusRequestHeaderFieldsTooLarge)
		}
	})
}

// expectClosed waits for the end of a connection, which must not come before the limit has passed.
func expectClosed(t *testing.T, client *harness.Conn, since time.Time, limit time.Duration) string {
	t.Helper()
	rest := client.ReadAll()
	if waited := time.Since(since); waited < limit {
		t.Errorf("closed after %v, before the limit of %v", waited, limit)
	}
	return rest
}

func TestHeadMustBeWholeInTimeHoweverItDrips(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, carrier string) {
		backend := harness.Echo(t, "app")
		s := start(t, backend.Addr, carrier+"limits: {head_timeout: 500ms}")
		began := time.Now()
		silent, silentTLS, halfTLS := s.dial(), harness.Dial(t, s.Addr("HTTPS")), harness.Dial(t, s.Addr("HTTPS"))
		halfTLS.Send("\x16\x03\x01\x02\x00\x01")
		clients := []*harness.Conn{silent, silentTLS, halfTLS}
		for opening, drip := range map[string]string{halfAHead: "x", "": "\r\n"} {
			client := s.dial()
			clients = append(clients, client)
			client.Send(opening)
			go func() {
				for range time.Tick(20 * time.Millisecond) {
					if _, err := io.WriteString(client.Conn, drip); err != nil {
						return
					}
				}
			}()
		}
		for _, client := range clients {
			expectClosed(t, client, began, 500*time.Millisecond)
		}
		if n := backend.Requests(); n != 0 {
			t.Errorf("the backend got %d requests", n)
		}
	})
}

func TestIdleConnectionIsClosedSilently(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, carrier string) {
		client := start(t, harness.Echo(t, "app").Addr, carrier+"limits: {idle_timeout: 500ms}").dial()
		began := time.Now()
		expectServed(t, client)
		if rest := expectClosed(t, client, began, 500*time.Millisecond); rest != "" {
			t.Errorf("got %q, which a client would take for its next answer", rest)
		}
	})
}

func TestSilenceInAnUploadEndsItOnBothSides(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, carrier string) {
		socket := harness.Listen(t)
		client := start(t, socket.Addr, carrier+"limits: {body_timeout: 500ms}").dial()
		began := time.Now()
		client.Send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf")
		backend := socket.Accept()
		expectStatus(t, client.Response("POST"), http.StatusRequestTimeout)
		expectClosed(t, client, began, 500*time.Millisecond)
		if got := backend.ReadAll(); !strings.HasSuffix(got, "half") {
			t.Errorf("the backend got %q", got)
		}
	})
}

// endless answers without end, and reports when it can send no more.
func endless(ended chan<- struct{}) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for block := make([]byte, 32<<10); ; {
			if _, err := w.Write(block); err != nil {
				ended <- struct{}{}
				return
			}
		}
	})
}

func await(t *testing.T, what string, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(harness.Timeout):
		t.Fatalf("timed out waiting for %s", what)
	}
}

func TestClientThatStopsReadingLosesItsResponse(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, carrier string) {
		ended := make(chan struct{}, 2)
		s := start(t, harness.Serve(t, endless(ended)).Addr, carrier+"limits: {send_timeout: 500ms}")
		for _, client := range []*harness.Conn{s.dial(), harness.DialTLS(t, s.Addr("HTTPS"), s.ca.ClientConfig("localhost"))} {
			client.Send(get)
			await(t, "the backend to be released", ended)
			if _, err := client.TryResponse("GET"); err == nil {
				t.Error("the response looks complete")
			}
		}
	})
}

func TestConnectionsPastTheLimitWaitForRoom(t *testing.T) {
	t.Parallel()
	socket := harness.Listen(t)
	e := harness.Start(t, fmt.Sprintf(`
listeners: [{address: "${HTTP}", max_connections: 2}, {address: "${ADDR_other}"}]
services: {app: {endpoints: [%q]}}
routes: [{match: /, service: app}]
`, socket.Addr))
	const answer = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
	ask := func(listener, path string) *harness.Conn {
		client := harness.Dial(t, e.Addr(listener))
		client.Send(strings.Replace(get, "/", path, 1))
		return client
	}
	arrives := func(path string) *harness.Conn {
		backend := socket.Accept()
		if req, _ := backend.Request(); req.RequestURI != path {
			t.Fatalf("the backend got %s, want %s", req.RequestURI, path)
		}
		return backend
	}
	first, firstBackend := ask("HTTP", "/1"), arrives("/1")
	second, secondBackend := ask("HTTP", "/2"), arrives("/2")
	third := ask("HTTP", "/3")
	e.WaitLog("max_connections")
	ask("ADDR_other", "/other")
	arrives("/other")

	firstBackend.Send(answer)
	expectStatus(t, first.Response("GET"), http.StatusOK)
	first.Close()
	arrives("/3").Send(answer)
	expectStatus(t, third.Response("GET"), http.StatusOK)
	secondBackend.Send(answer)
	expectStatus(t, second.Response("GET"), http.StatusOK)
}

func TestOversizedConfigIsRefusedAndTheRunningOneServesOn(t *testing.T) {
	t.Parallel()
	s := start(t, harness.Echo(t, "app").Addr, "")
	const valid = "listeners: [{address: \"${HTTP}\"}]\n"
	for name, config := range map[string]string{
		"size":    valid + "#" + strings.Repeat("x", 9<<20),
		"nesting": valid + "routes: " + strings.Repeat("[", 100000) + strings.Repeat("]", 100000),
	} {
		s.SetConfig(config)
		for _, command := range []string{"check", "reload"} {
			result := s.Run(command)
			if result.Code != 1 || !strings.Contains(result.Stderr, "edge.yaml") || len(result.Stderr) > 1000 {
				t.Errorf("%s, edge %s: exit code %d, %.1000q", name, command, result.Code, result.Stderr)
			}
		}
		expectServed(t, s.dial())
	}
}
