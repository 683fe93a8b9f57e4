package policies

import (
	"cmp"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"edge/integration/harness"
)

const compression = "compression: {}\n"

var page = strings.Repeat("<p>All work and no play.</p>\n", 4000)

// servePage takes the response's headers and status from the query.
func servePage(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	w.Header().Set("Etag", `"v1"`)
	for name, values := range r.URL.Query() {
		w.Header().Set(name, values[0])
	}
	status, _ := strconv.Atoi(r.URL.Query().Get("status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	io.WriteString(w, page)
}

func decoder(t *testing.T, resp *http.Response) io.Reader {
	t.Helper()
	switch resp.Header.Get("Content-Encoding") {
	case "gzip":
		reader, err := gzip.NewReader(resp.Body)
		if err != nil {
			t.Fatal(err)
		}
		return reader
	case "zstd":
		reader, err := zstd.NewReader(resp.Body, zstd.WithDecoderConcurrency(1))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(reader.Close)
		return reader
	}
	return resp.Body
}

func TestCompressionFollowsAcceptEncoding(t *testing.T) {
	eachCarrier(t, catchAll(harness.Serve(t, http.HandlerFunc(servePage)))+compression, func(t *testing.T, s *site) {
		for accept, want := range map[string]string{
			"gzip": "gzip", "GZIP": "gzip", "gzip, deflate, br, zstd": "zstd", "zstd;q=0, gzip;q=0.5": "gzip",
			"gzip; q=0.0": "", "br": "", "identity": "", "": "",
		} {
			resp := s.open(http.MethodGet, "/", nil, "Accept-Encoding: "+accept)
			text, err := io.ReadAll(decoder(t, resp))
			if got := resp.Header.Get("Content-Encoding"); got != want || err != nil || string(text) != page {
				t.Errorf("%q: coding %q, %d bytes, %v", accept, got, len(text), err)
			}
			expectHeaders(t, resp.Header, map[string]string{"Vary": "Accept-Encoding"})
			if strong := resp.Header.Get("Etag") == `"v1"`; strong != (want == "") {
				t.Errorf("%q: Etag is %q", accept, resp.Header.Get("Etag"))
			}
		}
	})
}

func TestCompressionLeavesAloneWhatItMust(t *testing.T) {
	eachCarrier(t, catchAll(harness.Serve(t, http.HandlerFunc(servePage)))+compression, func(t *testing.T, s *site) {
		for _, query := range []string{
			"Content-Type=image/png", "Content-Encoding=br", "Cache-Control=public,+no-transform",
			"status=206&Content-Range=bytes+0-115999/200000",
		} {
			if resp := s.get("/?"+query, "Accept-Encoding: gzip"); resp.Text != page || resp.Header.Get("Content-Encoding") == "gzip" {
				t.Errorf("%s was changed", query)
			}
		}
		if resp := s.do(http.MethodHead, "/", nil, "Accept-Encoding: gzip"); resp.StatusCode != http.StatusOK {
			t.Errorf("HEAD got %d", resp.StatusCode)
		}
		s.expect(304, "/?status=304", "Accept-Encoding: gzip")
		s.expect(200, "/")
	})
}

func TestHeadPromisesNoLengthThatCompressionWouldChange(t *testing.T) {
	eachCarrier(t, catchAll(harness.Serve(t, http.HandlerFunc(servePage)))+compression, func(t *testing.T, s *site) {
		for accept, want := range map[string]int64{"gzip": -1, "identity": int64(len(page))} {
			if resp := s.do(http.MethodHead, "/", nil, "Accept-Encoding: "+accept); resp.ContentLength != want {
				t.Errorf("%s: got the length %d, want %d", accept, resp.ContentLength, want)
			}
		}
	})
}

func TestCompressionNeverDelaysAStream(t *testing.T) {
	// The backend sends a piece only once the client has read the one before.
	proceed := make(chan struct{})
	pieces := []string{"data: first\n\n", "data: second\n\n", page}
	backend := harness.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.Query().Get("type"))
		if r.URL.Query().Has("length") {
			w.Header().Set("Content-Length", strconv.Itoa(len(strings.Join(pieces, ""))))
		}
		for _, piece := range pieces {
			_ = http.NewResponseController(w).Flush() // the client would time out
			select {
			case <-proceed:
				io.WriteString(w, piece)
			case <-r.Context().Done():
				return
			}
		}
	}))
	config := catchAll(backend) + compression + "defaults: {timeouts: {idle: 30s}}"
	eachCarrier(t, config, func(t *testing.T, s *site) {
		for _, query := range []string{"type=text/event-stream", "type=text/html", "type=text/html&length"} {
			for _, coding := range []string{"gzip", "zstd"} {
				resp := s.open(http.MethodGet, "/?"+query, nil, "Accept-Encoding: "+coding)
				if query != "type=text/event-stream" {
					expectHeaders(t, resp.Header, map[string]string{"Content-Encoding": coding})
				}
				var body io.Reader
				for _, piece := range pieces {
					proceed <- struct{}{}
					if body == nil {
						body = decoder(t, resp)
					}
					got := make([]byte, len(piece))
					if _, err := io.ReadFull(body, got); err != nil || string(got) != piece {
						t.Fatalf("%s, %s: read %.20q, %v", query, coding, got, err)
					}
				}
			}
		}
	})
}

func TestCompressedResponseThatIsCutShortLooksCutShort(t *testing.T) {
	backend := harness.Script(t, func(c *harness.Conn) {
		c.ReadHead()
		c.Send("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 999999\r\n\r\n" + page)
	})
	eachCarrier(t, services("web", backend)+"routes: [{match: /, service: web}]\n"+compression, func(t *testing.T, s *site) {
		resp := s.open(http.MethodGet, "/", nil, "Accept-Encoding: gzip")
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Errorf("a %d with coding %q ended cleanly", resp.StatusCode, resp.Header.Get("Content-Encoding"))
		}
	})
}
