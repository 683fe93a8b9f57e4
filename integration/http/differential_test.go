package http

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

// permit removes the differences that net/http forces on the standard carrier.
// The order of fields with different names, and their letter case, are not recorded at all.
func permit(o outcome) outcome {
	for _, m := range o.Requests {
		// It copies Pragma: no-cache into Cache-Control.
		if m.Header.Get("Pragma") == "no-cache" && m.Header.Get("Cache-Control") == "no-cache" {
			m.Header.Del("Cache-Control")
		}
	}
	for i, m := range o.Responses {
		// It writes its own reason phrase, and the client's version.
		o.Responses[i].Line = strconv.Itoa(m.status())
		// It trims the fields that describe a body where none may follow.
		if m.status() == http.StatusNotModified {
			m.Header.Del("Content-Type")
			m.Header.Del("Content-Length")
		}
		// It leaves unsaid that an HTTP/1.0 connection ends. Reusable shows whether it does.
		if m.Header.Get("Connection") == "close" {
			m.Header.Del("Connection")
		}
		// And the clock moves between the two runs, which shows in edge's own replies.
		if len(o.Requests) == 0 || m.Header["Proxy-Status"] != nil {
			m.Header.Del("Date")
		}
	}
	return o
}

type carriers struct{ express, standard *tap }

func newCarriers(t *testing.T) carriers { return carriers{newTap(t, true), newTap(t, false)} }

func (c carriers) compare(t interface{ Fatalf(string, ...any) }, s script) {
	express, standard := permit(c.express.play(t, s)), permit(c.standard.play(t, s))
	if diff := cmp.Diff(express, standard, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("request %.500q\nresponse %.500q\n-express +standard:\n%s", s.request, s.response, diff)
	}
}

func TestCarriersAgreeOnUnusualMessages(t *testing.T) {
	t.Parallel()
	c := newCarriers(t)
	for name, s := range map[string]script{
		"Pragma":              {request: get("/", "Pragma: no-cache")},
		"OPTIONS *":           {request: request("OPTIONS", "*")},
		"lower-case method":   {request: request("get", "/")},
		"absolute target":     {request: get("http://other.test:81/a?b")},
		"later minor version": {request: head("GET / HTTP/1.2", "Host: a")},
		"empty line first":    {request: "\r\n" + get("/")},
		"TE":                  {request: get("/", "TE: trailers, gzip", "Connection: TE")},
		"close among options": {request: get("/", "Connection: X-A, close")},
		"zero length on GET":  {request: get("/", "Content-Length: 0")},
		"leading zeros":       {request: post("Content-Length: 002") + "hi"},
		"look-alike fields":   {request: get("/", "X_Forwarded_For: 10.0.0.1", "Content_Length: 5", "X_Other: 1")},
		"declined upgrade":    {request: handshake("websocket")},
		"browser-sized head":  {request: get("/", "Cookie: "+strings.Repeat("a=b; ", 6000)+"z=z")},
		"own reply":           {request: get("/a/../b")},
		"own reply to HEAD":   {request: request("HEAD", "/a/../b")},
		"unusual status":      {request: get("/"), response: head("HTTP/1.1 799 Who Knows", "Content-Length: 0")},
		"Date":                {request: get("/"), response: ok("Date: yesterday", "Content-Length: 0")},
		"processing":          {request: get("/"), response: head("HTTP/1.1 102 Processing") + hello},
		"unasked 100":         {request: get("/"), response: head("HTTP/1.1 100 Continue") + hello},
		"empty chunked":       {request: get("/"), response: ok(chunked) + lastChunk},
		"cut response":        {request: get("/"), response: ok("Content-Length: 10") + "hello", hangUp: true},
		"nonsense":            {request: get("/"), response: "hello\r\n\r\n", hangUp: true},
	} {
		t.Run(name, func(t *testing.T) { c.compare(t, s) })
	}
}

func TestCarriersAgreeOnGeneratedMessages(t *testing.T) {
	t.Parallel()
	c := newCarriers(t)
	rapid.Check(t, func(t *rapid.T) {
		method := pick(t, "GET", "GET", "POST", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PROPFIND")
		s := script{request: drawRequest(t, method)}
		s.response, s.hangUp = drawResponse(t, method)
		c.compare(t, s)
	})
}

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func drawRequest(t *rapid.T, method string) string {
	target := rapid.StringMatching(`(/([a-c|;=+~é]|%2F|%41|%25){0,4}){1,3}(\?[a-c=&;%+/?.]{0,8})?`).Draw(t, "target")
	version := pick(t, "HTTP/1.1", "HTTP/1.1", "HTTP/1.1", "HTTP/1.0")
	lines := []string{method + " " + pick(t, "", "", "http://other.test") + target + " " + version}
	fields := drawFields(t, "Accept", "Cookie", "User-Agent", "Accept-Encoding", "Content-Type", "Range", "Pragma", "X-Forwarded-For", "Forwarded", "Upgrade")
	fields = append(fields, "Host: "+pick(t, "example.com", "EXAMPLE.com.:80", "[::1]"))
	fields = append(fields, pick(t, nil, nil, []string{"Connection: close"}, []string{"Connection: Keep-Alive"}, []string{"connection: x-a, cookie"})...)
	framing, body := drawBody(t, version == "HTTP/1.1")
	return head(append(lines, rapid.Permutation(append(fields, framing...)).Draw(t, "fields")...)...) + body
}

func drawResponse(t *rapid.T, method string) (response string, hangUp bool) {
	status := pick(t, "200 OK", "200 Fine", "201 ", "204 No Content", "206 Partial", "301 Moved", "304 Not Modified", "404 Not Found", "503 Busy")
	fields := drawFields(t, "Set-Cookie", "Content-Type", "Content-Encoding", "Date", "Location", "Server", "Etag", "Keep-Alive", "Vary")
	fields = append(fields, pick(t, nil, nil, []string{"Connection: close"}, []string{"Connection: x-a"})...)
	framing, body := drawBody(t, true)
	switch {
	case method == "HEAD" || strings.HasPrefix(status, "204") || strings.HasPrefix(status, "304"):
		body = ""
	case framing == nil:
		body, hangUp = drawData(t), true
	}
	interim := pick(t, "", "", "", head("HTTP/1.1 103 Early Hints", "Link: </a>"))
	return interim + head(slices.Concat([]string{"HTTP/1.1 " + status}, fields, framing)...) + body, hangUp
}

func drawFields(t *rapid.T, names ...string) []string {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		name := pick(t, append(names, "X-A", "X-B", "X_C")...)
		value := rapid.StringMatching(`[ \t]{0,2}[ -~é\t]{0,12}`).Draw(t, "value")
		return pick(t, name, strings.ToLower(name), strings.ToUpper(name)) + ":" + value
	}), 0, 6).Draw(t, "fields")
}

// drawData favours the sizes at which buffers fill.
func drawData(t *rapid.T) string {
	size := pick(t, 1, 1, 10, 100, 2<<10, 4<<10, 16<<10, 32<<10, 64<<10) + rapid.IntRange(-1, 1).Draw(t, "offset")
	const unit = "0\r\n\r\nGET / HTTP/1.1\r\n"
	return strings.Repeat(unit, size/len(unit)+1)[:size]
}

func drawBody(t *rapid.T, mayChunk bool) (framing []string, body string) {
	switch kind := pick(t, "none", "sized", "chunked"); {
	case kind == "none":
		return nil, ""
	case kind == "sized" || !mayChunk:
		body = drawData(t)
		return []string{sized(body)}, body
	}
	for range rapid.IntRange(0, 3).Draw(t, "chunks") {
		body += strings.Replace(chunk(drawData(t)+"."), "\r\n", pick(t, "", ";a=b")+"\r\n", 1)
	}
	if rapid.Bool().Draw(t, "trailers") {
		return append(pick(t, nil, []string{"Trailer: X-Sum"}), chunked), body + head("0", "X-Sum: 1")
	}
	return []string{chunked}, body + lastChunk
}
