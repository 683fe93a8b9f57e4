package consul

import (
	"maps"
	"slices"
	"strings"
)

// Feed follows every service that has a tag with some prefix.
//
// A service's listings hold all its instances, tagged or not, and go on until
// one is certain to have no such tag. So a reader can tell an instance that
// lost its tag from one that left.
type Feed struct {
	catalog *catalog
	prefix  string
	changed chan struct{}

	followed map[string]*subscriber
	awaited  map[string]struct{} // followed, with neither an answer nor an error yet
	news     map[string]Listing
}

// Follow starts a feed of the services in the client's datacenter.
func (c *Client) Follow(tagPrefix string) *Feed {
	f := &Feed{
		catalog:  c.catalog(""),
		prefix:   tagPrefix,
		changed:  make(chan struct{}, 1),
		followed: map[string]*subscriber{},
		awaited:  map[string]struct{}{},
		news:     map[string]Listing{},
	}
	f.catalog.mu.Lock()
	defer f.catalog.mu.Unlock()
	f.catalog.feeds[f] = struct{}{}
	f.catalog.share()
	for service := range f.catalog.cluster.names.items {
		f.reconsider(service)
	}
	signal(f.changed)
	return f
}

// Include asks for a listing of services that had such a tag at an earlier
// time, whether or not they still exist.
func (f *Feed) Include(services []string) {
	f.catalog.mu.Lock()
	defer f.catalog.mu.Unlock()
	for _, service := range services {
		f.follow(service)
	}
}

// Changed receives when Take may have something new.
func (f *Feed) Changed() <-chan struct{} { return f.changed }

// Progress says how complete the listings of a Feed are.
type Progress uint8

// The states of a feed.
const (
	Loading  Progress = iota // some services have yet to be listed
	Complete                 // every service has been listed
	Failing                  // Consul does not answer
)

// Take returns the latest listing of each service that changed since the last call.
func (f *Feed) Take() ([]Listing, Progress) {
	f.catalog.mu.Lock()
	defer f.catalog.mu.Unlock()
	listings := slices.Collect(maps.Values(f.news))
	f.news = map[string]Listing{}
	switch cl := f.catalog.cluster; {
	case cl.failure() != nil:
		return listings, Failing
	case cl.names.current() && len(f.awaited) == 0:
		return listings, Complete
	}
	return listings, Loading
}

// Behind reports whether changes that Consul made before it gave l may still be
// on their way to Take, since the answers to different queries come in any order.
func (f *Feed) Behind(l Listing) bool {
	f.catalog.mu.Lock()
	defer f.catalog.mu.Unlock()
	for _, tag := range f.catalog.cluster.names.items[l.Service] {
		if !slices.ContainsFunc(l.Instances, func(in Instance) bool { return slices.Contains(in.Tags, tag) }) {
			return true // the names are older than l
		}
	}
	for _, s := range f.followed {
		if s.entry.fetching || s.entry.queued == urgent {
			return true
		}
	}
	return len(f.news) > 0
}

// Close ends the feed, which must not be used afterwards.
func (f *Feed) Close() {
	f.catalog.mu.Lock()
	defer f.catalog.mu.Unlock()
	for _, s := range f.followed {
		f.catalog.unsubscribe(s)
	}
	delete(f.catalog.feeds, f)
	f.catalog.stopIfUnused()
}

// reconsider starts or stops following a service, as its tags now require.
func (f *Feed) reconsider(service string) {
	if f.tagged(f.catalog.cluster.names.items[service]) {
		f.follow(service)
		return
	}
	s := f.followed[service]
	if s == nil {
		return
	}
	l := s.entry.listing
	certain := s.entry.answered && l.Err == nil && !l.AfterOutage
	if certain && !slices.ContainsFunc(l.Instances, func(in Instance) bool { return f.tagged(in.Tags) }) {
		delete(f.followed, service)
		f.catalog.unsubscribe(s)
	}
}

func (f *Feed) follow(service string) {
	if f.followed[service] != nil {
		return
	}
	s := &subscriber{notify: f.receive}
	f.followed[service], f.awaited[service] = s, struct{}{}
	f.catalog.subscribe(s, service, "")
}

func (f *Feed) receive(l Listing) {
	f.news[l.Service] = l
	delete(f.awaited, l.Service)
	f.reconsider(l.Service)
	signal(f.changed)
}

func (f *Feed) tagged(tags []string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return strings.HasPrefix(strings.TrimSpace(tag), f.prefix) })
}
