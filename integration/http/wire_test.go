package http

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"edge/integration/harness"
)

// message is a request or response as it was on the wire. It is not read with
// net/http, which would repair the very faults that the tests look for.
type message struct {
	Line            string
	Header, Trailer http.Header
	Body            string
	Cut             bool
}

func (m message) status() int {
	status, _ := strconv.Atoi(strings.Fields(m.Line)[1])
	return status
}

func (m message) target() string { return strings.Fields(m.Line)[1] }

var (
	errAmbiguous = errors.New("edge wrote a message that two parsers might read differently")
	startLine    = regexp.MustCompile(`^([!-~]+ [^\x00- ]+ HTTP/1\.1|HTTP/1\.[01] \d{3} [^\r\n]*)\r\n$`)
	fieldLine    = regexp.MustCompile("^([-!#$%&'*+.^_`|~0-9A-Za-z]+): ?([^\\x00-\\x08\\x0a-\\x1f\\x7f]*)\r\n$")
	digits       = regexp.MustCompile(`^\d+$`)
)

func readFields(r *bufio.Reader) (http.Header, error) {
	fields := http.Header{}
	for {
		line, err := r.ReadString('\n')
		if err != nil || line == "\r\n" {
			return fields, err
		}
		match := fieldLine.FindStringSubmatch(line)
		if match == nil {
			return fields, errors.Join(errAmbiguous, errors.New(strconv.Quote(line)))
		}
		fields.Add(match[1], match[2])
	}
}

func readHead(r *bufio.Reader) (m message, err error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return m, err
	}
	if m.Line = strings.TrimSuffix(line, "\r\n"); !startLine.MatchString(line) {
		return m, errors.Join(errAmbiguous, errors.New(strconv.Quote(line)))
	}
	if m.Header, err = readFields(r); err != nil {
		return m, err
	}
	lengths, codings := m.Header["Content-Length"], m.Header["Transfer-Encoding"]
	if len(lengths)+len(codings) > 1 || len(lengths) == 1 && !digits.MatchString(lengths[0]) || len(codings) == 1 && codings[0] != "chunked" {
		return m, errAmbiguous
	}
	return m, nil
}

// readBody reads to the connection's end if there is no framing and toEnd is set.
func (m *message) readBody(r *bufio.Reader, toEnd bool) {
	var body strings.Builder
	var err error
	switch length, _ := strconv.ParseInt(m.Header.Get("Content-Length"), 10, 64); {
	case m.Header["Transfer-Encoding"] != nil:
		if _, err = io.Copy(&body, httputil.NewChunkedReader(r)); err == nil {
			m.Trailer, err = readFields(r)
		}
	case m.Header["Content-Length"] == nil && toEnd:
		_, err = io.Copy(&body, r)
	default:
		_, err = io.CopyN(&body, r, length)
	}
	m.Body, m.Cut = body.String(), err != nil
}

// script is the bytes that each side sends.
type script struct {
	request  string
	response string // hello if empty
	hangUp   bool   // the backend closes after its response
}

// outcome is what each side then saw.
type outcome struct {
	Requests  []message // those that arrived whole
	Responses []message
	// Reusable says that a further request on the client's connection was served.
	Reusable bool
}

func (o outcome) final() message { return o.Responses[len(o.Responses)-1] }

// tap is an edge with a recording backend. It plays one script at a time.
type tap struct {
	t    *testing.T
	edge *harness.Edge

	mu       sync.Mutex
	playing  script
	requests []message
}

const sentinel = "/sentinel"

func newTap(t *testing.T, express bool) *tap {
	p := &tap{t: t}
	p.edge = start(t, express, harness.Script(t, p.serve), "")
	return p
}

func (p *tap) serve(c *harness.Conn) {
	for {
		m, err := readHead(c.Reader)
		if errors.Is(err, errAmbiguous) || err == nil && len(m.Header["Host"]) != 1 {
			p.t.Errorf("the backend got %+v: %v", m, err)
		}
		if err != nil {
			return
		}
		if m.readBody(c.Reader, false); m.Cut {
			return
		}
		if m.target() == sentinel {
			c.Send(ok(sized(sentinel)) + sentinel)
			continue
		}
		p.mu.Lock()
		p.requests = append(p.requests, m)
		s := p.playing
		p.mu.Unlock()
		switch {
		case s.response != "":
			c.Send(s.response)
		case strings.HasPrefix(m.Line, "HEAD "):
			c.Send(ok(sized("hello")))
		default:
			c.Send(hello)
		}
		if s.hangUp {
			return
		}
	}
}

// play sends the script's request with one more behind it, which shows whether
// the connection stayed usable and in step, and reads until edge closes.
func (p *tap) play(t interface{ Fatalf(string, ...any) }, s script) (o outcome) {
	p.mu.Lock()
	p.playing, p.requests = s, nil
	p.mu.Unlock()

	client := harness.Dial(p.t, p.edge.Addr("HTTP"))
	defer client.Close()
	client.Send(s.request + get(sentinel, "Connection: close"))
	answers := bufio.NewReader(strings.NewReader(client.ReadAll()))
	for isHead := strings.HasPrefix(s.request, "HEAD "); ; {
		m, err := readHead(answers)
		if errors.Is(err, errAmbiguous) {
			t.Fatalf("the client got %+v: %v", m, err)
		} else if err != nil {
			break
		}
		status := m.status()
		if status >= 200 && !isHead && status != http.StatusNoContent && status != http.StatusNotModified {
			m.readBody(answers, true)
		}
		if isHead = isHead && status < 200; m.Body == sentinel {
			o.Reusable = true
		} else {
			o.Responses = append(o.Responses, m)
		}
	}
	if len(o.Responses) == 0 {
		t.Fatalf("no response to %.200q", s.request)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	o.Requests = p.requests
	return o
}

// pass plays a script whose one request must reach the backend.
func (p *tap) pass(t *testing.T, s script) (seen message, o outcome) {
	t.Helper()
	if o = p.play(t, s); len(o.Requests) != 1 {
		t.Fatalf("the backend got %d requests for %.200q; the client got %+v", len(o.Requests), s.request, o.Responses)
	}
	return o.Requests[0], o
}
