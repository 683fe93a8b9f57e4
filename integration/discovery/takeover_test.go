package discovery

import (
	"fmt"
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
