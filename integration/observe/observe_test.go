// Package observe tests the metrics, logs and traces of the built binary.
package observe

import (
	"fmt"
	"testing"

	"edge/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// site is a config that sends /app to a backend, and /dead to where none listens.
func site(t *testing.T, more string) string {
	t.Helper()
	return fmt.Sprintf(`
listeners: [{address: "${HTTP}", name: front}]
services:
  app: {endpoints: [%q]}
  dead: {endpoints: ["${ADDR_dead}"]}
routes:
  - {match: /app, service: app}
  - {match: /dead, service: dead}
%s
`, harness.Echo(t, "app").Addr, more)
}

// onBothCarriers gives test the line of config that chooses each.
func onBothCarriers(t *testing.T, test func(t *testing.T, carrier, config string)) {
	t.Parallel()
	for carrier, config := range map[string]string{"express": "express: true\n", "standard": "express: false\n"} {
		t.Run(carrier, func(t *testing.T) {
			t.Parallel()
			test(t, carrier, config)
		})
	}
}

func get(t *testing.T, e *harness.Edge, path string, status int, headers ...string) *harness.Response {
	t.Helper()
	response := harness.Get(t, e.URL(path), headers...)
	if response.StatusCode != status {
		t.Fatalf("%s: got %s, want %d", path, response.Status, status)
	}
	return response
}

// awaitMetric has to wait, as a request is counted after its response has gone.
func awaitMetric(t *testing.T, e *harness.Edge, want float64, name string, labels ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(name, labels, " to be ", want), func() bool { return e.Metric(name, labels...) == want })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
