package snapshot

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"edge/conf"
	"edge/internal/admin"
	"edge/internal/policy"
	"edge/upstream"
)

// Describe fills in the routes, services, rejected tags, Consul and recent errors.
func (m *Manager) Describe(s *admin.Status) {
	s.Routes, s.RejectedTags, s.Consul = m.routes(), m.RejectedTags(), m.Consul()
	s.Services, s.Errors = nil, nil
	tunnelled := tunnelledServices(m.engine.Config())
	for _, service := range m.registry.Status() {
		switch {
		case !tunnelled[service.ID]:
		case service.Protocol == upstream.HTTPS.String(), service.Protocol == upstream.H2.String():
			service.Protocol = "tls"
		default:
			service.Protocol = "tcp"
		}
		s.Services = append(s.Services, describeService(service))
	}
	for _, e := range m.engine.RecentErrors() {
		s.Errors = append(s.Errors, admin.RecentError(e))
	}
}

// tunnelledServices says, by ID, which services only TCP listeners use.
func tunnelledServices(table *policy.Config) map[string]bool {
	tunnelled := map[string]bool{}
	mark := func(arms []policy.Arm, tcp bool) {
		for _, arm := range arms {
			for s := range arm.Service.Chain {
				tunnelled[s.ID()] = tcp
			}
		}
	}
	for _, r := range table.TCP {
		mark(r.Arms, true)
	}
	for _, r := range table.Routes {
		mark(r.Arms, false)
	}
	return tunnelled
}

// Consul returns nil if nothing uses Consul.
func (m *Manager) Consul() *admin.Consul {
	m.mu.Lock()
	client := m.client()
	m.mu.Unlock()
	if client == nil {
		return nil
	}
	status := client.Status()
	described := &admin.Consul{Address: status.Address, Error: status.Error}
	if status.Answered {
		described.LastContact = time.Now().Add(-status.Stale)
	}
	return described
}

// RejectedTags lists the tags that were not taken as written.
func (m *Manager) RejectedTags() []admin.RejectedTag {
	var rejected []admin.RejectedTag
	for _, p := range m.tags.Problems() {
		rejected = append(rejected, admin.RejectedTag{
			Service: p.Service, Instance: p.Instance, Tag: p.Tag, Reason: p.Reason, Match: p.Source, Ignored: !p.Rejected,
		})
	}
	return rejected
}

// RouteCount counts the routes of the file and of tags, TCP ones included.
func (m *Manager) RouteCount() int {
	table := m.engine.Config()
	return len(table.Routes) + len(table.TCP)
}

func (m *Manager) routes() []admin.Route {
	m.mu.Lock()
	plan, table := m.plan, m.engine.Config()
	m.mu.Unlock()
	if plan == nil {
		return nil
	}
	kept := map[string]time.Time{}
	for _, k := range m.tags.Kept() {
		kept[k.Source] = k.Until
	}

	routes := make([]admin.Route, 0, len(table.Routes)+len(table.TCP))
	for i, r := range table.Routes {
		described := admin.Route{Match: r.Match.String(), Origin: r.Origin, Targets: targets(r.Arms)}
		if i < len(plan.config.Routes) {
			described.Conditions = plan.config.Routes[i].Conditions()
		} else {
			described.Conditions = (&conf.Route{Listeners: r.Listeners}).Conditions()
			described.KeptUntil = kept[described.Match]
		}
		routes = append(routes, described)
	}
	slices.SortStableFunc(routes, func(a, b admin.Route) int { return strings.Compare(a.Match, b.Match) })
	for _, r := range table.TCP {
		routes = append(routes, admin.Route{Match: strings.TrimSpace(r.Listener + " " + r.ServerName), Origin: r.Origin, TCP: true, Targets: targets(r.Arms)})
	}
	return routes
}

func targets(arms []policy.Arm) []admin.Target {
	var total float64
	for _, arm := range arms {
		total += arm.Weight
	}
	list := make([]admin.Target, len(arms))
	for i, arm := range arms {
		if len(arms) == 1 {
			list[i].Share = 1
		} else if total > 0 {
			list[i].Share = arm.Weight / total
		}
		if arm.Redirect != nil {
			list[i].Redirect = fmt.Sprint(arm.Redirect.Status, " ", arm.Redirect.To)
		} else if arm.Service != nil {
			list[i].Service = arm.Service.Name()
		}
	}
	return list
}

func describeService(s upstream.ServiceStatus) admin.Service {
	now := time.Now()
	service := admin.Service{Name: s.Name, Source: s.Source, Protocol: s.Protocol, Balance: s.Balance, Note: note(s)}
	for _, e := range s.Endpoints {
		endpoint := admin.Endpoint{
			Address: e.Addr, Instance: e.ID, State: string(e.State), InRotation: e.Share > 0,
			Reason: e.Reason, Since: e.Since, Weight: e.Weight, InFlight: e.InFlight,
		}
		if e.ID == "" && e.Authority != e.Addr && !strings.HasPrefix(e.Addr, "unix:") {
			endpoint.Instance = e.Authority
		}
		if e.Remaining > 0 {
			endpoint.Until = now.Add(e.Remaining)
		}
		service.Endpoints = append(service.Endpoints, endpoint)
	}
	return service
}

// note puts into words what holds for the service as a whole.
func note(s upstream.ServiceStatus) string {
	var notes []string
	switch {
	case s.Restored:
		notes = append(notes, "these are the last known endpoints, since the source has not answered yet")
	case !s.Answered:
		notes = append(notes, "the source has not answered yet")
	case s.Doubtful:
		notes = append(notes, "the source may be incomplete after an outage, so endpoints that respond are kept")
	case len(s.Endpoints) == 0:
		notes = append(notes, "the source lists no instance")
	}
	if s.SourceError != "" {
		notes = append(notes, "the source fails: "+s.SourceError)
	}
	if s.FailedOver {
		notes = append(notes, "failed over to "+s.Failover)
	}
	if s.Queued > 0 {
		notes = append(notes, fmt.Sprintf("%d waiting in the queue", s.Queued))
	}
	return strings.Join(append(notes, s.Problems...), "; ")
}
