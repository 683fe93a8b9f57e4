package subject

import (
	"testing"

	"edge/conf"
)

func TestEdgeAcceptsItsConfigs(t *testing.T) {
	endpoints := []string{"127.0.0.1:1", "127.0.0.1:2"}
	for _, setup := range []Setup{
		{Endpoints: endpoints, Routes: 1, TLS: true, TCP: true, GRPC: true, Generation: 2},
		{Endpoints: endpoints, Routes: 3, Services: 3, Policy: true, AccessLog: true, Pprof: true},
	} {
		text, err := (&Proxy{Setup: setup, HTTP: ":3", HTTPS: ":4", Tunnel: ":5", Admin: "127.0.0.1:6"}).render("edge.yaml")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := conf.Parse("edge.yaml", text); err != nil {
			t.Errorf("%v\n%s", err, text)
		}
	}
}
