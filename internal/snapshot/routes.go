package snapshot

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"edge/conf"
	"edge/internal/policy"
	"edge/upstream"
)

// policyConfig returns all that the file decides. Its routes are in the file's order.
func (p *Plan) policyConfig(services map[string]*upstream.Service, out Outputs) policy.Config {
	c, limits := p.config, p.config.Limits
	config := policy.Config{
		Rules:          p.guards.rules,
		TrustedProxies: c.TrustedProxies,
		Limits: policy.Limits{
			HeadSize: int(limits.HeadSize), HeadTimeout: limits.HeadTimeout, IdleTimeout: limits.IdleTimeout,
			BodyTimeout: limits.BodyTimeout, SendTimeout: limits.SendTimeout, Streams: limits.Streams,
		},
		Express:   c.Express,
		AccessLog: out.AccessLog,
		Tracer:    out.Tracer,
		Challenge: out.Challenge,
	}
	if c.RequestID != nil {
		config.RequestID = c.RequestID.Header
	}
	if c.Compression != nil {
		config.Compress = c.Compression.Encodings
	}
	for _, r := range c.Routes {
		built := policy.Route{
			Match: r.Match, Origin: origin(c, r), Listeners: r.Listeners, Methods: r.Methods, Arms: arms(r, services),
			RequestHeaders: edits(r.RequestHeaders), ResponseHeaders: edits(r.ResponseHeaders),
		}
		for _, h := range headers(r.Headers) {
			built.Headers = append(built.Headers, policy.HeaderMatch(h))
		}
		config.Routes = append(config.Routes, built)
	}
	for _, l := range c.Listeners {
		if l.TCP != nil {
			config.TCP = append(config.TCP, tcpRoutes(l, origin(c, l), services)...)
		}
	}
	return config
}

// origin is short, because it is shown in tables: "edge.yaml:12".
func origin(c *conf.Config, entry any) string {
	at := c.Position(entry)
	if at.Line == 0 {
		return at.File
	}
	return filepath.Base(at.File) + ":" + strconv.Itoa(at.Line)
}

func arms(r *conf.Route, services map[string]*upstream.Service) []policy.Arm {
	arm := policy.Arm{Weight: 1, Service: services[r.Service], StripMatch: r.StripPrefix, Prepend: r.AddPrefix}
	if arm.HostFromEndpoint = r.Host == conf.HostOfEndpoint; !arm.HostFromEndpoint {
		arm.Host = r.Host
	}
	if r.Redirect != nil {
		arm.Redirect = &policy.Redirect{Status: r.Redirect.Status, To: r.Redirect.To}
	}
	if len(r.Split) == 0 {
		return []policy.Arm{arm}
	}
	split := make([]policy.Arm, len(r.Split))
	for i, share := range r.Split {
		arm.Service, arm.Weight = services[share.Service], share.Weight
		split[i] = arm
	}
	return split
}

func tcpRoutes(l *conf.Listener, origin string, services map[string]*upstream.Service) []policy.TCPRoute {
	var routes []policy.TCPRoute
	add := func(serverName, service string) {
		arms := []policy.Arm{{Weight: 1, Service: services[service], Access: policy.Access{Allow: l.TCP.Allow, Deny: l.TCP.Deny}}}
		routes = append(routes, policy.TCPRoute{Listener: l.Name, ServerName: serverName, Origin: origin, Arms: arms})
	}
	if l.TCP.Service != "" {
		add("", l.TCP.Service)
	}
	for _, serverName := range slices.Sorted(maps.Keys(l.TCP.SNI)) {
		add(serverName, l.TCP.SNI[serverName])
	}
	return routes
}

func edits(e conf.HeaderEdits) policy.Edits {
	return policy.Edits{Set: headers(e.Set), Add: headers(e.Add), Remove: e.Remove}
}

func headers(byName map[string]string) []policy.Header {
	var list []policy.Header
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list = append(list, policy.Header{Name: name, Value: byName[name]})
	}
	return list
}
