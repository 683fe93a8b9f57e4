// Package http tests HTTP/1.x on the wire, with express on and off.
package http

import (
	"flag"
	"fmt"
	"log"
	"strings"
	"testing"

	"edge/integration/harness"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides. Seed 0 is a random one.
	for name, value := range map[string]string{"rapid.seed": harness.Scale("1", "0"), "rapid.checks": harness.Scale("300", "20000")} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m)
}

// onBothCarriers runs a test with express on and off.
func onBothCarriers(t *testing.T, test func(t *testing.T, express bool)) {
	t.Parallel()
	for name, express := range map[string]bool{"express": true, "standard": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, express)
		})
	}
}

// start puts edge in front of one endpoint. Nothing is retried, so no fault is hidden.
func start(t *testing.T, express bool, endpoint, more string) *harness.Edge {
	t.Helper()
	return harness.Start(t, fmt.Sprintf(`
express: %t
listeners: [{address: "${HTTP}"}]
services: {app: {endpoints: [%q], retries: 0}}
routes: [{match: /, service: app}]
%s`, express, endpoint, more))
}

// converse gives a test both ends: a client that has sent request, and the
// backend's connection, on which nothing has been read.
func converse(t *testing.T, express bool, request, more string) (client, backend *harness.Conn) {
	t.Helper()
	socket := harness.Listen(t)
	client = harness.Dial(t, start(t, express, socket.Addr, more).Addr("HTTP"))
	client.Send(request)
	return client, socket.Accept()
}

// head joins lines into a head.
func head(lines ...string) string { return strings.Join(lines, "\r\n") + "\r\n\r\n" }

func request(method, target string, fields ...string) string {
	return head(append([]string{method + " " + target + " HTTP/1.1", "Host: example.com"}, fields...)...)
}

func get(target string, fields ...string) string { return request("GET", target, fields...) }

func post(fields ...string) string { return request("POST", "/", fields...) }

func ok(fields ...string) string { return head(append([]string{"HTTP/1.1 200 OK"}, fields...)...) }

func sized(body string) string { return fmt.Sprintf("Content-Length: %d", len(body)) }

func chunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

const (
	chunked   = "Transfer-Encoding: chunked"
	lastChunk = "0\r\n\r\n"
	hello     = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
)
