package consultest

import (
	"cmp"
	"errors"
	"os"
	"testing"

	"github.com/hashicorp/consul/api"
)

// Agent is a Process whose methods fail the test instead of returning errors.
type Agent struct {
	*Process
	t testing.TB
}

// Start runs an agent until the test ends. Without consul on PATH it skips the
// test, or fails it if EDGE_NO_SKIP is 1.
func Start(t testing.TB, options ...Option) *Agent {
	t.Helper()
	p, err := Launch(t.TempDir(), options...)
	if errors.Is(err, ErrNotInstalled) && os.Getenv("EDGE_NO_SKIP") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return &Agent{Process: p, t: t}
}

// Restart brings the agent back on the same address, with no data.
func (a *Agent) Restart() {
	a.t.Helper()
	a.must(a.Relaunch())
}

// Instance is one instance of a service.
type Instance struct {
	Service string
	// ID defaults to one made of Service and Addr.
	ID string
	// Addr is host:port. An empty host stands for the node's address.
	Addr    string
	Tags    []string
	Meta    map[string]string
	Weights *api.AgentWeights
	// Check adds a check that passes until SetCheck says otherwise.
	Check bool
}

// Add registers an instance and returns its ID. The catalog has it on return.
func (p *Process) Add(in Instance) (id string, err error) {
	host, port, err := splitAddr(in.Addr)
	if err != nil {
		return "", err
	}
	service := &api.AgentServiceRegistration{
		ID:   cmp.Or(in.ID, in.Service+"-"+in.Addr),
		Name: in.Service, Address: host, Port: port,
		Tags: in.Tags, Meta: in.Meta, Weights: in.Weights,
	}
	if in.Check {
		service.Check = &api.AgentServiceCheck{TTL: "24h", Status: api.HealthPassing}
	}
	return service.ID, p.API.Agent().ServiceRegister(service)
}

// Register adds or replaces an instance and returns its ID.
func (a *Agent) Register(in Instance) string {
	a.t.Helper()
	id, err := a.Add(in)
	a.must(err)
	return id
}

// Deregister removes an instance.
func (a *Agent) Deregister(id string) {
	a.t.Helper()
	a.must(a.API.Agent().ServiceDeregister(id))
}

// SetCheck sets an instance's check to "passing", "warning" or "critical".
func (a *Agent) SetCheck(id, status, output string) {
	a.t.Helper()
	a.must(a.API.Agent().UpdateTTL("service:"+id, output, status))
}

// Maintenance puts an instance into maintenance.
func (a *Agent) Maintenance(id, note string) {
	a.t.Helper()
	a.must(a.API.Agent().EnableServiceMaintenance(id, note))
}

// Put writes a key.
func (a *Agent) Put(key, value string) {
	a.t.Helper()
	_, err := a.API.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
	a.must(err)
}

// Delete removes a key.
func (a *Agent) Delete(key string) {
	a.t.Helper()
	_, err := a.API.KV().Delete(key, nil)
	a.must(err)
}

func (a *Agent) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatalf("consul: %v", err)
	}
}
