package policy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"edge/internal/h1"
	"edge/internal/sock"
	"edge/upstream"
)

// h2Transport reaches one endpoint over HTTP/2.
type h2Transport struct {
	http.Transport
	scheme string
}

// newH2Transport returns nil for an endpoint that speaks HTTP/1.1.
func (e *Engine) newH2Transport(endpoint *upstream.Endpoint) *h2Transport {
	protocol := endpoint.Settings().Protocol
	if protocol != upstream.H2C && protocol != upstream.H2 {
		return nil
	}
	t := &h2Transport{scheme: "http"}
	t.Protocols = new(http.Protocols)
	t.DisableCompression, t.IdleConnTimeout, t.MaxResponseHeaderBytes = true, time.Minute, h1.MaxResponseHead
	// The window is what a slow client can make edge hold.
	t.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 512 << 10}
	t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		socket, err := dialSocket(ctx, endpoint)
		if err != nil {
			return nil, err
		}
		return sock.NewBatcher(socket, &e.buffers), nil
	}
	if protocol == upstream.H2C {
		t.Protocols.SetUnencryptedHTTP2(true)
		return t
	}
	t.scheme = "https"
	t.Protocols.SetHTTP2(true)
	t.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := t.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, withProtocols(endpoint.TLSConfig(), []string{"h2"}))
		if err := handshake(ctx, secure, endpoint); err != nil {
			return nil, err
		}
		if secure.ConnectionState().NegotiatedProtocol != "h2" {
			return nil, connectError{error: errors.Join(errors.New("the endpoint does not offer HTTP/2"), secure.Close()), inHandshake: true}
		}
		return secure, nil
	}
	return t
}

// h2Stream is one request to an HTTP/2 endpoint, and the body of its response.
// net/http works on it from goroutines of its own, which close waits for.
type h2Stream struct {
	exchange *Exchange
	watch    *watch
	// waitingSince is the sock.Uptime since which the endpoint has been waited for, or 0.
	waitingSince atomic.Int64
	response     *http.Response
	body         h1.ReaderBody

	// interimMu guards the carrier, which gets 1xx responses until the final one.
	interimMu sync.Mutex
	final     bool

	// uploadMu guards the exchange's upload, and reader, the one that may read it.
	uploadMu sync.Mutex
	reader   *h2Upload
}

func (x *Exchange) sendHTTP2() error {
	if x.Request.Continue {
		x.Request.Continue = false
		if err := (*caller)(x).Interim(h1.Continue()); err != nil {
			return err
		}
	}
	s := &h2Stream{exchange: x}
	s.waitingSince.Store(int64(sock.Uptime()))
	parent := x.Canceled
	if parent == nil {
		parent = context.Background()
	}
	first, _ := (*caller)(x).Wait(0)
	s.watch = newWatch(parent, first, s.look)

	transport := x.pools().http2
	err := s.roundTrip(transport, s.request(transport.scheme))
	if err != nil {
		err = s.explain(err)
		s.close()
		return err
	}
	x.stream, x.download.source = s, s
	return nil
}

func (s *h2Stream) look() (time.Duration, error) {
	var silence time.Duration
	if since := s.waitingSince.Load(); since != 0 {
		silence = sock.Uptime() - time.Duration(since)
	}
	return (*caller)(s.exchange).Wait(silence)
}

// explain replaces the error of a canceled request with the reason for it.
func (s *h2Stream) explain(err error) error {
	if cause := context.Cause(s.watch.ctx); cause != nil {
		return cause
	}
	return err
}

func (s *h2Stream) request(scheme string) *http.Request {
	x := s.exchange
	// net/http keeps strings, in its header tables for one, so it gets copies.
	host := strings.Clone(x.upstreamHost(x.endpoint.Authority()))
	// Opaque is the one part of a URL that net/http sends as it is. It takes a leading // for a host.
	target := strings.Clone(x.target)
	if strings.HasPrefix(target, "//") {
		target = "//" + host + target
	}
	request := http.Request{
		Method:        strings.Clone(x.Request.Method),
		URL:           &url.URL{Scheme: scheme, Host: "endpoint", Opaque: target},
		Host:          host,
		Header:        outgoingHeader(x.Request.Fields),
		ContentLength: x.Request.Length,
	}
	if x.Request.AcceptsTrailers || x.grpc {
		request.Header["Te"] = []string{"trailers"}
	}
	if x.upload.source != nil {
		x.upload.keep = true
		request.Trailer = declaredTrailers(request.Header)
		s.reader = &h2Upload{stream: s, trailer: request.Trailer}
		request.Body, request.GetBody = s.reader, s.resend
	}
	ctx := s.watch.ctx
	if !x.grpc {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: s.interim})
	}
	return request.WithContext(ctx)
}

func outgoingHeader(fields h1.Fields) http.Header {
	header := make(http.Header, len(fields)+1)
	header["User-Agent"] = nil // or net/http adds its own
	fields.CopyTo(header, "")
	return header
}

// declaredTrailers moves the Trailer field to where net/http wants it.
func declaredTrailers(header http.Header) (trailer http.Header) {
	for _, list := range header["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			if trailer == nil {
				trailer = http.Header{}
			}
			trailer[http.CanonicalHeaderKey(strings.TrimSpace(name))] = nil
		}
	}
	delete(header, "Trailer")
	return trailer
}

func (s *h2Stream) interim(status int, header textproto.MIMEHeader) error {
	s.interimMu.Lock()
	defer s.interimMu.Unlock()
	if s.final || status == http.StatusSwitchingProtocols {
		return nil
	}
	response := h1.Response{Status: status, Reason: http.StatusText(status)}
	response.Fields.AddHeader(http.Header(header))
	if err := response.Interpret(http.MethodGet, h1.HTTP2); err != nil {
		return err
	}
	return (*caller)(s.exchange).Interim(&response)
}

func (s *h2Stream) roundTrip(transport *h2Transport, request *http.Request) (err error) {
	s.response, err = transport.RoundTrip(request) //nolint:bodyclose // close does
	s.waitingSince.Store(0)
	s.interimMu.Lock()
	s.final = true
	s.interimMu.Unlock()
	if err != nil {
		return err
	}
	x, r := s.exchange, &s.exchange.Response
	r.Reset()
	r.Status, r.Reason = s.response.StatusCode, http.StatusText(s.response.StatusCode)
	if r.Status < http.StatusOK || r.Status > 999 {
		return errors.New("the final status is out of range")
	}
	r.Fields.AddHeader(s.response.Header)
	r.Fields.AddDeclared(s.response.Trailer)
	if err := r.Interpret(x.Request.Method, h1.HTTP2); err != nil {
		return err
	}
	switch {
	case x.Request.Version == h1.HTTP2:
		// A gRPC error has to stay one frame.
		r.Bodiless = r.Bodiless || (s.response.ContentLength == 0 && r.Length == h1.Unknown)
	case !r.Bodiless && (len(s.response.Trailer) > 0 || s.response.ContentLength != r.Length):
		// HTTP/1.1 has trailers only after chunks, and a length only counts if net/http enforces it.
		r.Length = h1.Unknown
	}
	s.body.Open(s.response.Body, &x.engine.buffers)
	if !x.upload.done.Load() {
		// net/http does not look at the context while it waits for the upload.
		body := s.response.Body
		context.AfterFunc(s.watch.ctx, func() { _ = body.Close() })
	}
	return nil
}

// Next implements h1.Body.
func (s *h2Stream) Next(wait bool) ([]byte, error) {
	if s.exchange.Response.Bodiless {
		return nil, io.EOF
	}
	s.waitingSince.Store(int64(sock.Uptime()))
	piece, err := s.body.Next(wait)
	s.waitingSince.Store(0)
	if err != nil && !errors.Is(err, io.EOF) {
		err = s.explain(err)
	}
	return piece, err
}

// Trailers implements h1.Body.
func (s *h2Stream) Trailers() h1.Fields { return h1.TrailersOf(s.response.Trailer) }

func (s *h2Stream) close() {
	s.watch.stop()
	upload := &s.exchange.upload
	if upload.source != nil {
		if !s.uploadMu.TryLock() {
			upload.Interrupt()
			s.uploadMu.Lock()
		}
		s.reader = nil
		s.uploadMu.Unlock()
	}
	if s.response != nil {
		_ = s.response.Body.Close()
		s.body.Release()
	}
}

var errUploadGone = errors.New("the request's body is no longer available")

// resend gives net/http the body again, for a stream that the endpoint has
// refused unread, as one does that is closing its connection (RFC 9113 §8.7).
func (s *h2Stream) resend() (io.ReadCloser, error) {
	if !s.uploadMu.TryLock() {
		return nil, errUploadGone
	}
	defer s.uploadMu.Unlock()
	if s.reader == nil || !s.exchange.upload.rewind() {
		return nil, errUploadGone
	}
	s.reader = &h2Upload{stream: s, trailer: s.reader.trailer}
	return s.reader, nil
}

// h2Upload is the request's body as net/http reads it.
type h2Upload struct {
	stream  *h2Stream
	trailer http.Header
	piece   []byte
	err     error

	// While reading is set, uploadMu is held, so the exchange is still this stream's.
	mu              sync.Mutex
	reading, closed bool
}

// resendGrace is how long a Read may go on waiting once its stream has failed
// unanswered. If the client speaks by then, the request can still be sent again.
const resendGrace = time.Second

// setReading reports whether the body is still open.
func (u *h2Upload) setReading(reading bool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading = reading && !u.closed
	return !u.closed
}

func (u *h2Upload) Read(p []byte) (int, error) {
	s := u.stream
	s.uploadMu.Lock()
	defer s.uploadMu.Unlock()
	if s.reader != u || !u.setReading(true) {
		return 0, errUploadGone
	}
	defer u.setReading(false)
	if upload := &s.exchange.upload; len(u.piece) == 0 && u.err == nil {
		if u.piece, u.err = upload.Next(true); u.trailer != nil && errors.Is(u.err, io.EOF) {
			upload.Trailers().CopyTo(u.trailer, "")
		}
	}
	n := copy(p, u.piece)
	if u.piece = u.piece[n:]; len(u.piece) > 0 {
		return n, nil
	}
	return n, u.err
}

// Close ends a Read that waits: until it returns, net/http reports no failure of the connection.
func (u *h2Upload) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed = true; !u.reading {
		return nil
	}
	grace := resendGrace
	if u.stream.exchange.answered.Load() {
		grace = 0
	}
	time.AfterFunc(grace, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.reading {
			u.stream.exchange.upload.Interrupt()
		}
	})
	return nil
}
