package http

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestClientGetsOnlyWhatTheBackendSent(t *testing.T) {
	const page, zipped = "<html><body>hello</body></html>", "\x1f\x8b\x08\x00 not really gzip"
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for name, c := range map[string]struct {
			fields []string
			body   string
			want   http.Header
		}{
			"no type is guessed":   {nil, page, http.Header{}},
			"nothing is unpacked":  {[]string{"Content-Encoding: gzip"}, zipped, http.Header{"Content-Encoding": {"gzip"}}},
			"cookies stay several": {[]string{"Set-Cookie: b=2, 3", "Set-Cookie: a=1"}, page, http.Header{"Set-Cookie": {"b=2, 3", "a=1"}}},
			"hop-by-hop":           {[]string{"Connection: X-A", "X-A: 1", "Keep-Alive: timeout=60", "Upgrade: h2"}, page, http.Header{}},
			"backend closes":       {[]string{"Connection: close"}, page, http.Header{}},
		} {
			_, o := p.pass(t, script{request: get("/"), response: ok(append(c.fields, sized(c.body))...) + c.body})
			resp := o.final()
			resp.Header.Del("Content-Length")
			if diff := cmp.Diff(c.want, resp.Header); diff != "" || resp.Body != c.body || !o.Reusable {
				t.Errorf("%s: got %+v\n%s", name, o, diff)
			}
		}
	})
}

func TestResponsesWithoutABodyLeaveTheConnectionUsable(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for _, framing := range [][]string{nil, {"Content-Length: 5"}, {chunked}, {"Content-Length: 5", chunked}} {
			for _, c := range []struct{ method, line string }{
				{"HEAD", "HTTP/1.1 200 OK"}, {"GET", "HTTP/1.1 204 No Content"}, {"GET", "HTTP/1.1 304 Not Modified"},
			} {
				_, o := p.pass(t, script{request: request(c.method, "/"), response: head(append([]string{c.line}, framing...)...)})
				if o.final().Line != c.line || !o.Reusable {
					t.Errorf("%s answered by %s %q led to %+v", c.method, c.line, framing, o)
				}
			}
		}
		if _, o := p.pass(t, script{request: request("HEAD", "/")}); o.final().Header.Get("Content-Length") != "5" {
			t.Errorf("HEAD lost its length: %+v", o)
		}
	})
}

func TestBytesAfterAResponseReachNoClient(t *testing.T) {
	const forged = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for _, s := range []script{
			{request: get("/"), response: hello + forged},
			{request: get("/"), response: ok(chunked) + lastChunk + forged},
			{request: get("/"), response: head("HTTP/1.1 204 No Content") + forged},
			{request: request("HEAD", "/"), response: ok(sized(forged)) + forged},
		} {
			if _, o := p.pass(t, s); len(o.Responses) != 1 || !o.Reusable {
				t.Errorf("%q led to %+v", s.response, o)
			}
		}
	})
}

func TestResponseThatEndsWithItsConnectionArrivesWhole(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for _, line := range []string{"HTTP/1.1 200 OK", "HTTP/1.0 200 OK", "HTTP/1.1 200"} {
			_, o := p.pass(t, script{request: get("/"), response: head(line) + "hello", hangUp: true})
			if resp := o.final(); resp.Body != "hello" || resp.Cut || !o.Reusable {
				t.Errorf("%s led to %+v", line, o)
			}
		}
	})
}

func TestResponseThatIsCutShortNeverLooksComplete(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for name, response := range map[string]string{
			"short of its length":   ok("Content-Length: 10") + "hello",
			"large, one byte short": ok("Content-Length: 300001") + strings.Repeat("x", 300000),
			"between chunks":        ok(chunked) + chunk("hello"),
			"within a chunk":        ok(chunked) + "a\r\nhello",
			"within the trailers":   ok(chunked) + chunk("hello") + "0\r\nX-Sum: 1\r\n",
			"malformed chunk":       ok(chunked) + chunk("hello") + "zz\r\n" + lastChunk,
		} {
			_, o := p.pass(t, script{request: get("/"), response: response, hangUp: true})
			if resp := o.final(); resp.status() != http.StatusBadGateway && (!resp.Cut || o.Reusable) {
				t.Errorf("%s: the client got %s, %d bytes, cut: %t", name, resp.Line, len(resp.Body), resp.Cut)
			}
		}
	})
}

func TestResponseThatIsCutShortIsCountedAndLogged(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		p.pass(t, script{request: get("/"), response: ok("Content-Length: 10") + "hello", hangUp: true})
		p.edge.WaitLog("http_response_incomplete")
		if got := p.edge.Metric("edge_requests_total"); got != 1 {
			t.Errorf("%v requests were counted", got)
		}
	})
}

func TestCutShowsEvenWhereTheCloseEndsTheBody(t *testing.T) {
	for name, c := range map[string]struct{ request, response string }{
		"HTTP/1.0 client":     {head("GET / HTTP/1.0"), ok(chunked) + chunk("hello")},
		"backend that resets": {get("/"), ok() + "hello"},
	} {
		t.Run(name, func(t *testing.T) {
			onBothCarriers(t, func(t *testing.T, express bool) {
				client, backend := converse(t, express, c.request, "")
				backend.ReadHead()
				backend.Send(c.response)
				body := openBody(t, client)
				expect(t, body, "hello")
				backend.Reset()
				expectCut(t, body)
			})
		})
	}
}

func TestTrailersPassInBothDirections(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		for _, declared := range [][]string{{chunked, "Trailer: X-Sum"}, {chunked}} {
			seen, o := p.pass(t, script{
				request:  post(declared...) + chunk("up") + head("0", "X-Sum: 1", "X-Forwarded-For: 10.0.0.1", "Host: other.test"),
				response: ok(declared...) + chunk("down") + head("0", "X-Sum: 2", "X-Sum: 3"),
			})
			if diff := cmp.Diff(http.Header{"X-Sum": {"1"}}, seen.Trailer); diff != "" {
				t.Errorf("the request's, with %q (-want +got):\n%s", declared, diff)
			}
			if diff := cmp.Diff(http.Header{"X-Sum": {"2", "3"}}, o.final().Trailer); diff != "" {
				t.Errorf("the response's, with %q (-want +got):\n%s", declared, diff)
			}
		}
	})
}

func TestEarlyHintsComeFirstAndTakeNothingFromTheResponse(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		client, backend := converse(t, express, get("/"), "request_id: true")
		backend.ReadHead()
		for _, link := range []string{"</a.css>", "</b.js>"} {
			backend.Send(head("HTTP/1.1 103 Early Hints", "Link: "+link))
			if hint := client.Response("GET"); hint.StatusCode != http.StatusEarlyHints || !cmp.Equal(hint.Header["Link"], []string{link}) {
				t.Fatalf("got %s %v", hint.Status, hint.Header)
			}
		}
		backend.Send(hello)
		if resp := client.Response("GET"); resp.Text != "hello" || resp.Header.Get("Link") != "" || resp.Header.Get("X-Request-Id") == "" {
			t.Errorf("got %v %q", resp.Header, resp.Text)
		}
	})
}

func TestHTTP10ClientGetsNoChunksAndNoInterimResponses(t *testing.T) {
	onBothCarriers(t, func(t *testing.T, express bool) {
		p := newTap(t, express)
		_, o := p.pass(t, script{
			request:  head("GET / HTTP/1.0", "Connection: keep-alive"),
			response: head("HTTP/1.1 103 Early Hints", "Link: </a>") + ok(chunked) + chunk("hello") + lastChunk,
		})
		if resp := o.Responses[0]; resp.status() != http.StatusOK || resp.Body != "hello" || resp.Header["Transfer-Encoding"] != nil {
			t.Errorf("got %+v", o)
		}
		if _, o := p.pass(t, script{request: head("GET / HTTP/1.0")}); o.Reusable {
			t.Error("the connection stayed open without keep-alive")
		}
		_, o = p.pass(t, script{request: head("GET / HTTP/1.0", "Connection: keep-alive")})
		if !o.Reusable || o.final().Header.Get("Connection") != "keep-alive" {
			t.Errorf("keep-alive led to %+v", o)
		}
	})
}
