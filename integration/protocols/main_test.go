// Package protocols tests each protocol and kind of socket that edge carries.
package protocols

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"edge/integration/harness"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(interopCaseVariable); name != "" {
		runInteropCase(name)
		return
	}
	harness.Main(m)
}

// patient keeps a TLS handshake with an endpoint from timing out on a busy machine.
const patient = "defaults: {timeouts: {connect: 30s}}\n"

const bothListeners = `
listeners:
  - address: "${HTTP}"
  - {address: "${HTTPS}", tls: {certificates: [{cert: site.pem, key: site.key}]}}
`

// startBoth runs an edge with a plain and a TLS listener.
func startBoth(t *testing.T, config string) (*harness.Edge, *harness.CA) {
	t.Helper()
	ca := harness.NewCA(t)
	return harness.Start(t, bothListeners+patient+config, harness.WithCert("site", ca.Issue()), harness.WithFile("ca.pem", ca.PEM)), ca
}

// catchAll routes everything to one endpoint, with further settings for its service.
func catchAll(endpoint, settings string) string {
	return fmt.Sprintf("services: {web: {endpoints: [%q], %s}}\nroutes: [{match: /, service: web}]\n", endpoint, settings)
}

// onBothCarriers runs test twice, with a line of config that selects the carrier for HTTP/1.1.
func onBothCarriers(t *testing.T, test func(t *testing.T, carrier string)) {
	t.Parallel()
	t.Run("express", func(t *testing.T) { test(t, "express: true\n") })
	t.Run("standard", func(t *testing.T) { test(t, "express: false\n") })
}

// client speaks one protocol to one listener.
type client struct {
	*http.Transport
	url   string
	major int
}

// clients returns one for each of HTTP/1.1 and HTTP/2, plain and over TLS, by name.
func clients(t *testing.T, e *harness.Edge, ca *harness.CA) map[string]client {
	newClient := func(url string, major int) client {
		transport := &http.Transport{
			Protocols: new(http.Protocols), TLSClientConfig: ca.ClientConfig("localhost"), ResponseHeaderTimeout: harness.Timeout,
		}
		transport.Protocols.SetHTTP1(major == 1)
		transport.Protocols.SetHTTP2(major == 2)
		transport.Protocols.SetUnencryptedHTTP2(major == 2)
		t.Cleanup(transport.CloseIdleConnections)
		return client{transport, url, major}
	}
	plain, secure := e.URL(""), "https://"+e.Addr("HTTPS")
	return map[string]client{
		"http": newClient(plain, 1), "https": newClient(secure, 1), "h2c": newClient(plain, 2), "h2": newClient(secure, 2),
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
