// Package limits tests that no client can hold more of edge than its limits allow.
package limits

import (
	"debug/buildinfo"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"testing"

	"edge/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	get       = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	halfAHead = "GET / HTTP/1.1\r\nHost: a\r\nX-Slow: "
)

// site is an edge with a plain and a TLS listener in front of one backend.
type site struct {
	*harness.Edge
	t  *testing.T
	ca *harness.CA
}

func start(t *testing.T, endpoint, more string, options ...harness.Option) site {
	t.Helper()
	ca := harness.NewCA(t)
	return site{harness.Start(t, fmt.Sprintf(`
listeners:
  - {address: "${HTTP}"}
  - {address: "${HTTPS}", tls: {certificates: [{cert: site.pem, key: site.key}]}}
services: {app: {endpoints: [%q], retries: 0}}
routes: [{match: /, service: app}]
%s`, endpoint, more), append(options, harness.WithCert("site", ca.Issue()))...), t, ca}
}

func (s site) dial() *harness.Conn { return harness.Dial(s.t, s.Addr("HTTP")) }

func (s site) rss() int64 { return harness.Usage(s.t, s.PID()).RSS }

// onBothCarriers runs a test with the line of config that turns express on, and off.
func onBothCarriers(t *testing.T, test func(t *testing.T, carrier string)) {
	t.Parallel()
	for name, carrier := range map[string]string{"express": "express: true\n", "standard": "express: false\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, carrier)
		})
	}
}

func expectStatus(t *testing.T, resp *harness.Response, want int) {
	t.Helper()
	if resp.StatusCode != want {
		t.Fatalf("got %s %.200q, want %d", resp.Status, resp.Text, want)
	}
}

func expectServed(t *testing.T, client *harness.Conn) {
	t.Helper()
	expectStatus(t, client.Exchange(get), http.StatusOK)
}

// memoryBound picks the bound for the binary under test, since the race detector multiplies memory.
func memoryBound(t *testing.T, plain, withRaceDetector int64) int64 {
	t.Helper()
	info, err := buildinfo.ReadFile(harness.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return withRaceDetector
	}
	return plain
}
