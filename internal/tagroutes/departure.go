package tagroutes

import (
	"slices"
	"time"

	"edge/internal/tags"
	"edge/upstream/consul"
)

// When one service takes a route over from another, Consul's answers about the
// two come in either order, and the new service takes a table to reach. So a
// listing that would leave a route unserved waits while a successor may be coming.

const (
	longestDeparture  = 250 * time.Millisecond
	departureInterval = time.Millisecond
)

// departure is a listing that takes its service off some route.
type departure struct {
	consul.Listing
	deadline time.Time
}

// applyInOrder applies arrivals first, and then the departures that need not wait.
func (r *Router) applyInOrder(listings []consul.Listing) (routesChanged bool) {
	now := time.Now()
	for _, l := range listings {
		d, held := r.departures[l.Service]
		if len(r.table.Vacated(l)) == 0 {
			delete(r.departures, l.Service)
			routesChanged = r.apply(l) || routesChanged
			continue
		}
		if d.Listing = l; !held {
			d.deadline = now.Add(longestDeparture)
		}
		r.departures[l.Service] = d
	}
	for service, d := range r.departures {
		if now.After(d.deadline) || !r.awaitsSuccessor(d.Listing) {
			delete(r.departures, service)
			routesChanged = r.apply(d.Listing) || routesChanged
		}
	}
	return routesChanged
}

func (r *Router) awaitsSuccessor(l consul.Listing) bool {
	for _, others := range r.table.Vacated(l) {
		if !slices.ContainsFunc(others, r.takesRequests) && (len(others) > 0 || r.feed.Behind(l)) {
			return true
		}
	}
	return false
}

// takesRequests asks the service too, which hears of its instances a moment after the group.
func (r *Router) takesRequests(g *tags.Group) bool {
	b := r.backends[g.ID]
	return g.Serves() && r.live[g.ID] && (b == nil || b.service == nil || b.service.Usable())
}

// Installed says that requests now follow what Build returned.
func (r *Router) Installed(built Built) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live = built.shared
}
