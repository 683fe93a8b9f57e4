// Package dns finds a service's instances in DNS SRV records.
//
// A failed look-up, or a name that has no records, keeps the last answer.
package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"edge/upstream"
)

const (
	defaultInterval = 5 * time.Second
	lookupTimeout   = 10 * time.Second

	// zeroWeight gives a record of weight 0 the "very small chance" of RFC 2782.
	zeroWeight = 0.01
)

// SRV is an upstream.Source. It honours the records' priorities and weights.
type SRV struct {
	// Name is the whole name, such as "_http._tcp.example.com".
	Name string
	// Interval is the time between look-ups, by default five seconds.
	Interval time.Duration
	// Resolver is by default the system's.
	Resolver *net.Resolver
}

func (s SRV) String() string {
	if s.Interval == 0 {
		return "dns srv " + s.Name
	}
	return fmt.Sprintf("dns srv %s every %v", s.Name, s.Interval)
}

// Watch publishes the records, and again when they change.
func (s SRV) Watch(publish func(upstream.Update)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		var last upstream.Update
		ticker := time.NewTicker(cmp.Or(s.Interval, defaultInterval))
		defer ticker.Stop()
		for first := true; ; first = false {
			update := s.lookup(ctx)
			if first || (update.Err == nil) != (last.Err == nil) ||
				!slices.Equal(update.Instances, last.Instances) || !slices.Equal(update.Problems, last.Problems) {
				publish(update)
			}
			last = update
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	}()
	return cancel
}

func (s SRV) lookup(ctx context.Context) (update upstream.Update) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	_, records, err := cmp.Or(s.Resolver, net.DefaultResolver).LookupSRV(ctx, "", "", s.Name)
	if len(records) == 0 {
		return upstream.Update{Err: cmp.Or(err, errors.New("no SRV records"))}
	}
	if err != nil {
		// The resolver has left out malformed records, and returned the rest.
		update.Problems = []string{err.Error()}
	}
	// A target of "." says that the service is not offered (RFC 2782).
	records = slices.DeleteFunc(records, func(r *net.SRV) bool { return r.Target == "." })
	slices.SortFunc(records, func(a, b *net.SRV) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port))
	})
	// A target keeps its final dot, so that no search domain is tried on it.
	for _, r := range records {
		update.Instances = append(update.Instances, upstream.Instance{
			Addr:     net.JoinHostPort(r.Target, strconv.Itoa(int(r.Port))),
			Weight:   max(float64(r.Weight), zeroWeight),
			Priority: int(r.Priority),
		})
	}
	return update
}
