package policy

import "slices"

// Listener is what the policy knows of where a connection came in.
type Listener struct {
	Name string
	// RedirectHTTPS is the port that plain requests are sent to, or 0.
	RedirectHTTPS int

	// last is set if later configs do not know the listener by this name.
	last *snapshot
}

// Outgoing returns l as it must be from before an Apply that drops or renames it.
// Routes and rules that are limited to some listeners would misjudge its requests.
func (e *Engine) Outgoing(l Listener) *Listener {
	l.last = e.current.Load()
	return &l
}

// view returns the peer's listener, and the config that its requests follow.
func (e *Engine) view(peer *Peer) (*snapshot, *Listener) {
	for {
		config, l := e.current.Load(), peer.Listener.Load()
		switch last := l.last; {
		case last != nil && (last.byListener || config.byListener || last.tcp[l.Name] != nil):
			return last, l
		case config == e.current.Load(): // or else l may have a name from the next one
			return config, l
		}
	}
}

// tellsListenersApart reports whether any route or rule is limited to some listeners.
func (c *Config) tellsListenersApart() bool {
	return slices.ContainsFunc(c.Routes, func(r Route) bool { return len(r.Listeners) > 0 }) ||
		slices.ContainsFunc(c.Rules, func(r Rule) bool { return len(r.Listeners) > 0 })
}
