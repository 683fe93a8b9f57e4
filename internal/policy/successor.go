package policy

import (
	"reflect"
	"slices"
)

// takeSuccessor moves a request that has reached no endpoint to another arm of its
// route: its service may have lost its last endpoint since the arm was chosen. The
// request has been guarded and edited, so the arm must ask for nothing else.
func (x *Exchange) takeSuccessor() bool {
	now, listener := x.engine.view(x.peer) // the successor may have come with a later table
	var next *armEntry
	now.routes.Walk(x.host, x.port, x.path, func(r *routeEntry) bool {
		if r.sameButForArms(x.route.Route) {
			next = r.draw(true)
		}
		return next == nil
	})
	if next == nil || next.Service == nil || next.Access.restricts() || !next.editsLike(x.arm.Arm) {
		return false
	}
	probe := Exchange{decisions: decisions{config: now, listener: listener, arm: next, host: x.host, port: x.port, path: x.path, rawPath: x.rawPath}}
	probe.findRules()
	if slices.ContainsFunc(probe.rules, func(r *Rule) bool { return !slices.Contains(x.rules, r) }) {
		return false
	}
	x.call.End()
	x.arm, x.series = next, next.series
	x.readHint(next.Service.Settings())
	return true
}

func (r *Route) sameButForArms(other *Route) bool {
	a, b := *r, *other
	a.Arms, a.Origin, b.Arms, b.Origin = nil, "", nil, ""
	return reflect.DeepEqual(a, b)
}

func (a *Arm) editsLike(b *Arm) bool {
	return a.StripMatch == b.StripMatch && a.Strip == b.Strip && a.Prepend == b.Prepend &&
		a.Host == b.Host && a.HostFromEndpoint == b.HostFromEndpoint
}
