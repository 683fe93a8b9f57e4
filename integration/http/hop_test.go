package http

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"edge/integration/harness"
)

func TestTrailersNamedInConnectionAreDropped(t *testing.T) {
	fields, body := []string{chunked, "Connection: X-Hop"}, chunk("hello")+head("0", "x-hop: 1", "X-Sum: 2")
	onBothCarriers(t, func(t *testing.T, express bool) {
		seen, o := newTap(t, express).pass(t, script{request: post(fields...) + body, response: ok(fields...) + body})
		for side, got := range map[string]http.Header{"request": seen.Trailer, "response": o.final().Trailer} {
			if diff := cmp.Diff(http.Header{"X-Sum": {"2"}}, got); diff != "" {
				t.Errorf("the %s's (-want +got):\n%s", side, diff)
			}
		}
	})
}

func TestUpgradeRequiredNamesAProtocolThatEdgeWouldPass(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for offered, want := range map[string]string{"websocket": "websocket", "h2c": ""} {
			response := head("HTTP/1.1 426 Upgrade Required", "Connection: Upgrade", "Upgrade: "+offered, sized(""))
			for request, reusable := range map[string]bool{get("/"): true, get("/", "Connection: close"): false} {
				_, o := p.pass(t, script{request: request, response: response})
				header := o.final().Header
				listed := strings.Contains(strings.Join(header["Connection"], ","), "Upgrade")
				if header.Get("Upgrade") != want || listed != (want != "") || o.Reusable != reusable {
					t.Errorf("an offer of %s led to %+v", offered, o)
				}
			}
		}
	})
}

func TestMaxForwardsCountsDownForOptionsAndTrace(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for _, c := range []struct{ method, sent, want string }{
			{"OPTIONS", "1", "0"}, {"TRACE", "10", "9"}, {"TRACE", "99999999999999999999", "4294967294"}, {"TRACE", "many", "many"}, {"GET", "0", "0"},
		} {
			if seen, _ := p.pass(t, script{request: request(c.method, "/", "Max-Forwards: "+c.sent)}); seen.Header.Get("Max-Forwards") != c.want {
				t.Errorf("%s with %s arrived as %v", c.method, c.sent, seen.Header)
			}
		}
		for method, want := range map[string]int{"OPTIONS": http.StatusOK, "TRACE": http.StatusNotImplemented} {
			if o := p.play(t, script{request: request(method, "/", "Max-Forwards: 0")}); o.final().status() != want || len(o.Requests) > 0 {
				t.Errorf("%s with 0 led to %+v", method, o)
			}
		}
	})
}

// Some clients follow a body with a CRLF. A socket that is closed with that
// unread, or gets it afterwards, is reset, and drops what it has yet to send.
func TestBytesAfterTheLastRequestDoNotCostItsResponse(t *testing.T) {
	last := post("Connection: close", sized("hi")) + "hi"
	t.Run("before the response", func(t *testing.T) {
		onBothCarriers(t, func(t *testing.T, express bool) {
			client, backend := converse(t, express, last, "")
			backend.Request()
			client.Send("\r\n")
			backend.Send(hello)
			if resp := client.Response("POST"); resp.Text != "hello" {
				t.Errorf("got %s %q", resp.Status, resp.Text)
			}
		})
	})
	t.Run("with the response on its way", func(t *testing.T) {
		large := strings.Repeat("x", 256<<10) // more than the client's socket takes unread, less than edge's
		onBothCarriers(t, func(t *testing.T, express bool) {
			e := start(t, express, harness.Script(t, func(c *harness.Conn) {
				c.Request()
				c.Send(ok(sized(large)) + large)
			}), "")
			client := harness.Dial(t, e.Addr("HTTP"))
			client.Send(last)
			harness.Eventually(t, "the response to be written", func() bool { return e.Metric("edge_requests_total") == 1 })
			client.Send("\r\n")
			if resp := client.Response("POST"); resp.Text != large {
				t.Errorf("got %s with %d bytes", resp.Status, len(resp.Text))
			}
		})
	})
}
