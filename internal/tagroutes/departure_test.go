package tagroutes

import (
	"log/slog"
	"testing"

	"edge/internal/tags"
	"edge/upstream"
	"edge/upstream/consul"
)

func listing(service string, addrs ...string) consul.Listing {
	l := consul.Listing{Service: service}
	for _, addr := range addrs {
		l.Instances = append(l.Instances, consul.Instance{Instance: upstream.Instance{ID: addr, Addr: addr}, Tags: []string{tags.DefaultPrefix + "/"}})
	}
	return l
}

// blueRouter has one route, whose table in force holds the service blue. It is given its listings by hand.
func blueRouter(t *testing.T) (r *Router, blue *upstream.Service) {
	registry := upstream.NewRegistry(upstream.Options{})
	t.Cleanup(registry.Close)
	r = New(registry, slog.New(slog.DiscardHandler))
	r.options, r.ready = Options{Client: new(consul.Client), Defaults: upstream.DefaultSettings()}, true
	r.applyInOrder([]consul.Listing{listing("blue", "127.0.0.1:1")})
	built := r.Build()
	r.Installed(built)
	return r, built.Services[0]
}

func TestAServiceLeavesASharedRouteAheadOfTheNextTable(t *testing.T) {
	r, blue := blueRouter(t)
	r.applyInOrder([]consul.Listing{listing("green", "127.0.0.1:2")})
	r.Installed(r.Build())
	r.applyInOrder([]consul.Listing{listing("blue")})
	if blue.Usable() {
		t.Error("blue is still chosen")
	}
	if _, err := blue.Endpoints(t.Context()); err != nil {
		t.Errorf("a request that had chosen blue gets: %v", err)
	}
	r.applyInOrder([]consul.Listing{listing("blue", "127.0.0.1:1")})
	if r.Build(); !blue.Usable() {
		t.Error("blue is back, and not chosen")
	}
}

func TestAServiceStaysUntilItsSuccessorIsInTheTable(t *testing.T) {
	r, blue := blueRouter(t)
	r.applyInOrder([]consul.Listing{listing("blue"), listing("green", "127.0.0.1:2")})
	if !blue.Usable() {
		t.Error("blue left before green could be reached")
	}
	r.Installed(r.Build())
	if r.applyInOrder(nil); blue.Usable() {
		t.Error("blue stays though green can be reached")
	}
}
