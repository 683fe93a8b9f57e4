package upstream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	defaultResolveInterval = 5 * time.Second
	lookupTimeout          = 10 * time.Second
	// unresolvedInterval is the pace for a name that has never had an address.
	unresolvedInterval = time.Second
)

// Resolver looks up host names. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// resolution is a name's last good answer, and the failure since, if any.
type resolution struct {
	addrs []netip.Addr // sorted, so IPv4 comes first
	err   error
}

func (r resolution) pending() bool { return r.addrs == nil && r.err == nil }

// over returns r, with the addresses of old if r has none.
func (r resolution) over(old resolution) resolution {
	if len(r.addrs) == 0 {
		r.addrs = old.addrs
	}
	return r
}

// preferred returns the addresses to balance over. A name with both kinds
// usually has the same machines under each, so IPv6 is then only a spare.
func (r resolution) preferred() (addrs, spares []netip.Addr) {
	if i := slices.IndexFunc(r.addrs, netip.Addr.Is6); i > 0 {
		return r.addrs[:i], r.addrs[i:]
	}
	return r.addrs, nil
}

// names keeps host names resolved, each once however many services use it.
type names struct {
	resolver Resolver
	interval time.Duration
	running  *sync.WaitGroup

	mu      sync.Mutex
	watched map[string]*watchedName
}

type watchedName struct {
	resolution
	watchers map[*func(resolution)]struct{}
	cancel   context.CancelFunc
}

// watch returns what is known of host, and calls changed whenever that changes.
func (n *names) watch(host string, changed func(resolution)) (known resolution, stop func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	name := n.watched[host]
	if name == nil {
		ctx, cancel := context.WithCancel(context.Background())
		name = &watchedName{watchers: map[*func(resolution)]struct{}{}, cancel: cancel}
		n.watched[host] = name
		n.running.Go(func() { n.follow(ctx, host, name) })
	}
	name.watchers[&changed] = struct{}{}
	return name.resolution, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if delete(name.watchers, &changed); len(name.watchers) == 0 {
			name.cancel()
			delete(n.watched, host)
		}
	}
}

func (n *names) follow(ctx context.Context, host string, name *watchedName) {
	var last resolution
	for {
		next := n.lookup(ctx, host).over(last)
		if !slices.Equal(next.addrs, last.addrs) || (next.err == nil) != (last.err == nil) {
			n.mu.Lock()
			name.resolution = next
			for changed := range name.watchers {
				(*changed)(next)
			}
			n.mu.Unlock()
		}
		last = next
		interval := n.interval
		if len(last.addrs) == 0 {
			interval = min(interval, unresolvedInterval)
		}
		if !sleep(ctx, interval) {
			return
		}
	}
}

func (n *names) lookup(ctx context.Context, host string) resolution {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := n.resolver.LookupNetIP(ctx, "ip", host)
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New(dnsErr.Err) // the rest repeats the name
	}
	if err == nil && len(found) == 0 {
		err = errors.New("no address")
	}
	if err != nil {
		return resolution{err: err}
	}
	addrs := make([]netip.Addr, len(found))
	for i, addr := range found {
		addrs[i] = addr.Unmap()
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return resolution{addrs: slices.Compact(addrs)}
}

// sleep reports whether d passed before ctx was done.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
