// Package policies tests routes and policies on every carrier.
package policies

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"edge/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const preamble = `
listeners:
  - {name: public, address: "${HTTP}"}
  - {name: inside, address: "${ADDR_inside}"}
express: %t
`

// site is a running edge and a client for one of its carriers.
type site struct {
	*harness.Edge
	t         *testing.T
	preamble  string
	listener  string
	transport *http.Transport
}

// eachCarrier runs test against a new edge for each way that a request can be served.
func eachCarrier(t *testing.T, config string, test func(t *testing.T, s *site), options ...harness.Option) {
	t.Parallel()
	for _, carrier := range []struct {
		name           string
		express, http2 bool
	}{{"express", true, false}, {"standard", false, false}, {"http2", true, true}} {
		t.Run(carrier.name, func(t *testing.T) {
			s := &site{t: t, preamble: fmt.Sprintf(preamble, carrier.express)}
			s.Edge = harness.Start(t, s.preamble+config, options...)
			s.listener = s.Addr("HTTP")
			s.transport = &http.Transport{DisableCompression: true, Protocols: new(http.Protocols), ResponseHeaderTimeout: harness.Timeout}
			s.transport.Protocols.SetHTTP1(!carrier.http2)
			s.transport.Protocols.SetUnencryptedHTTP2(carrier.http2)
			t.Cleanup(s.transport.CloseIdleConnections)

			test(t, s)

			if carrier.name == "express" && s.Metric("edge_carrier_requests_total", "carrier=standard") > 0 {
				t.Error("requests fell off the express carrier")
			}
		})
	}
}

// services defines each backend as a service, from pairs of name and address.
func services(pairs ...string) string {
	text := "services:\n"
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf("  %s: {endpoints: [%q]}\n", pairs[i], pairs[i+1])
	}
	return text
}

// catchAll routes everything to one backend.
func catchAll(backend *harness.Backend) string {
	return services("web", backend.Addr) + "routes: [{match: /, service: web}]\n"
}

// inside returns a client of the other listener.
func (s *site) inside() *site {
	other := *s
	other.listener = s.Addr("ADDR_inside")
	return &other
}

func (s *site) reload(config string) {
	s.SetConfig(s.preamble + config)
	s.Reload()
}

// open sends target exactly as written, and returns once the response's head is in.
func (s *site) open(method, target string, body io.Reader, headers ...string) *http.Response {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.listener, body)
	if err != nil {
		s.t.Fatal(err)
	}
	if strings.HasPrefix(target, "//") { // an opaque one would be taken for a host
		req.URL.Path = target
	} else {
		req.URL.Opaque = target
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			req.Host = value
		} else {
			req.Header.Add(name, value)
		}
	}
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		s.t.Fatalf("%s %s %q: %v", method, target, headers, err)
	}
	s.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func (s *site) do(method, target string, body io.Reader, headers ...string) *harness.Response {
	s.t.Helper()
	resp := s.open(method, target, body, headers...)
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		s.t.Fatalf("%s %s %q: reading the body: %v", method, target, headers, err)
	}
	return &harness.Response{Response: resp, Text: string(text)}
}

func (s *site) get(target string, headers ...string) *harness.Response {
	s.t.Helper()
	return s.do(http.MethodGet, target, nil, headers...)
}

func (s *site) expect(status int, target string, headers ...string) *harness.Response {
	s.t.Helper()
	resp := s.get(target, headers...)
	if resp.StatusCode != status {
		s.t.Errorf("%s %q: got %d %.80q, want %d", target, headers, resp.StatusCode, resp.Text, status)
	}
	return resp
}

// expectRefusal also requires that the answer is edge's own.
func (s *site) expectRefusal(status int, target string, headers ...string) *harness.Response {
	s.t.Helper()
	resp := s.expect(status, target, headers...)
	if resp.Header.Get("Proxy-Status") == "" {
		s.t.Errorf("%s %q: no Proxy-Status", target, headers)
	}
	return resp
}

// expectHeaders compares each header's values, joined by commas. "" means absent.
func expectHeaders(t *testing.T, header http.Header, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got := strings.Join(header.Values(name), ", "); got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}
