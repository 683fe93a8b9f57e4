package limits

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"edge/integration/harness"
)

// rawHTTP2 is a client that obeys no limit, and never opens its windows.
type rawHTTP2 struct {
	*http2.Framer
	t    *testing.T
	conn *harness.Conn
}

func (s site) dialHTTP2() rawHTTP2 {
	config := s.ca.ClientConfig("localhost")
	config.NextProtos = []string{"h2"}
	conn := harness.DialTLS(s.t, s.Addr("HTTPS"), config)
	conn.SetDeadline(time.Now().Add(harness.Timeout))
	conn.Send(http2.ClientPreface)
	c := rawHTTP2{http2.NewFramer(conn, conn), s.t, conn}
	c.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	c.must(c.WriteSettings())
	return c
}

func (c rawHTTP2) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c rawHTTP2) request(id uint32, method, path string, more ...hpack.HeaderField) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range append([]hpack.HeaderField{
		{Name: ":method", Value: method}, {Name: ":scheme", Value: "https"}, {Name: ":authority", Value: "a"}, {Name: ":path", Value: path},
	}, more...) {
		field.Sensitive = true // never indexed, so each request can have an encoder of its own
		c.must(encoder.WriteField(field))
	}
	c.must(c.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: method == http.MethodGet}))
}

// next skips to a frame of one type.
func next[F http2.Frame](c rawHTTP2) F {
	c.t.Helper()
	for {
		frame, err := c.ReadFrame()
		c.must(err)
		if wanted, ok := frame.(F); ok {
			return wanted
		}
	}
}

func (c rawHTTP2) expectStatus(want string) {
	c.t.Helper()
	if got := next[*http2.MetaHeadersFrame](c).PseudoValue("status"); got != want {
		c.t.Errorf("got status %s, want %s", got, want)
	}
}

func TestStreamsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	backend := harness.Echo(t, "app")
	s := start(t, backend.Addr, "limits: {streams: 3}")
	c := s.dialHTTP2()
	if limit, _ := next[*http2.SettingsFrame](c).Value(http2.SettingMaxConcurrentStreams); limit != 3 {
		t.Errorf("the limit announced is %d", limit)
	}
	for id := uint32(1); id <= 7; id += 2 {
		c.request(id, "GET", "/?delay=1h")
	}
	if reset := next[*http2.RSTStreamFrame](c); reset.StreamID != 7 {
		t.Errorf("stream %d was reset", reset.StreamID)
	}
	harness.Eventually(t, "the other three to reach the backend", func() bool { return backend.Requests() == 3 })
	expectServed(t, s.dial())
}

func TestHTTP2HeadOverTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, harness.Echo(t, "app").Addr, "limits: {head_size: 4KiB}").dialHTTP2()
	field := hpack.HeaderField{Name: "x-large", Value: strings.Repeat("x", 3000)}
	c.request(1, "GET", "/", field)
	c.expectStatus("200")
	c.request(3, "GET", "/", field, field)
	c.expectStatus("431")
}

func TestSilenceInAnHTTP2UploadEndsIt(t *testing.T) {
	t.Parallel()
	c := start(t, harness.Echo(t, "app").Addr, "limits: {body_timeout: 300ms}").dialHTTP2()
	c.request(1, "POST", "/")
	c.must(c.WriteData(1, false, []byte("half")))
	c.expectStatus("408")
}

func TestHTTP2ClientThatGrantsNoWindowLosesItsStream(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{}, 1)
	c := start(t, harness.Serve(t, endless(ended)).Addr, "limits: {send_timeout: 300ms}").dialHTTP2()
	c.request(1, "GET", "/")
	next[*http2.RSTStreamFrame](c)
	await(t, "the backend to be released", ended)
}

func TestHTTP2ConnectionThatIsIdleOrStuckInAHeadIsClosed(t *testing.T) {
	t.Parallel()
	s := start(t, harness.Echo(t, "app").Addr, "limits: {idle_timeout: 1s, head_timeout: 1s}")
	began := time.Now()
	idle := s.dialHTTP2()
	idle.request(1, "GET", "/")
	idle.expectStatus("200")
	stuck := s.dialHTTP2()
	stuck.must(errors.Join(stuck.WriteSettingsAck(), stuck.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}})))
	next[*http2.GoAwayFrame](idle)
	expectClosed(t, idle.conn, began, time.Second)
	expectClosed(t, stuck.conn, began, time.Second)
}
