package discovery

import (
	"fmt"
	"net/http"
	"testing"

	"edge/integration/harness"
	"edge/internal/consultest"
	"edge/internal/traffic"
)

func TestARouteThatPassesFromOneServiceToAnotherLosesNoRequest(t *testing.T) {
	t.Parallel()
	for way, leave := range map[string]func(agent *consultest.Agent, id string){
		"deregistration": (*consultest.Agent).Deregister,
		"maintenance":    func(agent *consultest.Agent, id string) { agent.Maintenance(id, "replaced") },
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			agent := consultest.Start(t)
			old := tagged(t, agent, "blue", "/shop")
			// Many routes make a table slow to build.
			var routes []string
			for i := range 500 {
				routes = append(routes, fmt.Sprint("/other", i))
			}
			tagged(t, agent, "other", routes...)
			e := harness.Start(t, config(agent.Addr, "tags: true"))
			load := harness.StartLoad(t, traffic.Posts(target(e, "/shop"), 2, 0))
			for i := range harness.Scale(8, 100) {
				name := fmt.Sprint("green", i)
				next := tagged(t, agent, name, "/shop")
				leave(agent, old)
				await(t, e, "/shop", name)
				load.Progress()
				old = next
			}
			load.Finish()
		})
	}
}

func TestRequestThatChoseTheOldServiceGoesToASuccessorThatAsksNothingMore(t *testing.T) {
	t.Parallel()
	for tag, want := range map[string]int{
		"/shop":                    http.StatusOK,
		"/shop strip=/shop":        http.StatusServiceUnavailable,
		"/shop allow=ip:127.0.0.1": http.StatusServiceUnavailable,
	} {
		t.Run(tag, func(t *testing.T) {
			t.Parallel()
			asked, allow := make(chan struct{}), make(chan struct{})
			gate := harness.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Cookie") == "slow" {
					close(asked)
					<-allow
				}
			}))
			agent := consultest.Start(t)
			old := tagged(t, agent, "blue", "/shop")
			e := harness.Start(t, config(agent.Addr, "tags: true")+
				fmt.Sprintf("\nauth: {sso: {forward: {url: \"http://%s/\", timeout: 1m}}}\npolicies: [{match: /, auth: sso}]", gate.Addr))
			conn := harness.Dial(t, e.Addr("HTTP"))
			conn.Send("GET /shop HTTP/1.1\r\nHost: a\r\nCookie: slow\r\n\r\n")
			<-asked
			tagged(t, agent, "green", tag)
			agent.Maintenance(old, "replaced")
			e.WaitLog("in maintenance")
			await(t, e, "/shop", "green")
			close(allow)
			if resp := conn.Response("GET"); resp.StatusCode != want {
				t.Errorf("got %s from %q, want %d", resp.Status, resp.Backend(), want)
			}
		})
	}
}
