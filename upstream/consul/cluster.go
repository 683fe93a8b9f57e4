package consul

import (
	"context"
	"slices"

	"github.com/hashicorp/consul/api"
)

const (
	checksPath = "/v1/health/state/any"
	namesPath  = "/v1/catalog/services"
	nodesPath  = "/v1/catalog/nodes"
)

// cluster watches a whole datacenter with three queries: its checks, its
// service names and its nodes. It fetches the services that their differences
// point to, and leaves what they cannot show to the sweep.
type cluster struct {
	*catalog
	ctx  context.Context
	stop context.CancelFunc

	checks view[checkKey, checkVersion]
	names  view[string, []string] // each service's tags, sorted
	nodes  view[string, uint64]   // each node's ModifyIndex

	queue fetchQueue
	sweep sweepState
}

// view is the last answer to one of the three queries.
type view[K comparable, V any] struct {
	items map[K]V
	index uint64
	err   error
}

func (v *view[K, V]) current() bool { return v.items != nil && v.err == nil }

type checkKey struct{ node, id string }

type checkVersion struct {
	service string // empty for a check of the node
	index   uint64
}

func startCluster(c *catalog) *cluster {
	cl := &cluster{catalog: c, sweep: sweepState{moved: make(chan struct{}, 1), answered: make(chan struct{}, 1)}}
	cl.ctx, cl.stop = context.WithCancel(c.client.ctx)
	go watchView(cl, &cl.checks, checksPath, fetchChecks, cl.checksChanged)
	go watchView(cl, &cl.names, namesPath, fetchNames, cl.namesChanged)
	go watchView(cl, &cl.nodes, nodesPath, fetchNodes, cl.nodesChanged)
	go cl.sweepLoop()
	return cl
}

// watchView keeps v up to date. After each answer, changed is given the
// previous items and reports whether it found a difference.
func watchView[K comparable, V any](cl *cluster, v *view[K, V], path string, fetch fetcher[map[K]V], changed func(old map[K]V) bool) {
	q := &query{path: path, datacenter: cl.datacenter, wide: true}
	watch(cl.ctx, cl.client, q, fetch, func(a answer[map[K]V]) {
		cl.whileLive(cl.ctx, func() {
			if v.err = a.err; a.err != nil {
				cl.failAll(a.err)
				return
			}
			old, moved := v.items, a.index != v.index
			v.items, v.index = a.list, a.index
			if a.fresh {
				cl.startOver(a.rewound || old == nil && cl.client.lostData(q, a.mark()))
			}
			differs := changed(old)
			if differs {
				cl.sweep.explained = max(cl.sweep.explained, a.index)
			}
			// Every change to a service moves the index of the names, and one that
			// shows can come in the same answer as one that does not.
			if moved && !a.fresh && (!differs || path == namesPath) {
				cl.sweep.request(a.index)
			}
			signal(cl.sweep.answered)
			cl.dispatch()
		})
	})
}

// current reports whether all three queries are answering. Fetches wait for
// that, since a change between a fetch and a first answer would be missed.
func (cl *cluster) current() bool {
	return cl.checks.current() && cl.names.current() && cl.nodes.current()
}

func (cl *cluster) failure() error {
	for _, err := range []error{cl.checks.err, cl.names.err, cl.nodes.err} {
		if err != nil {
			return err
		}
	}
	return nil
}

func (cl *cluster) adopt(e *entry) {
	e.listing.Err = cl.failure()
	cl.queue.push(e, urgent)
	cl.dispatch()
}

func (cl *cluster) failAll(err error) {
	for e := range cl.all {
		if e.listing.Err == nil {
			e.fail(err)
		}
	}
	for f := range cl.feeds {
		signal(f.changed)
	}
}

// startOver fetches everything, since there is nothing to compare an answer with.
func (cl *cluster) startOver(rewound bool) {
	cl.sweep.latest, cl.sweep.explained = 0, 0
	for e := range cl.all {
		if rewound {
			e.doubt.raise(cl.client)
		}
		cl.queue.push(e, routine)
	}
}

func (cl *cluster) checksChanged(old map[checkKey]checkVersion) bool {
	nodes := map[string]bool{}
	keys := differences(old, cl.checks.items, func(a, b checkVersion) bool { return a == b })
	for _, key := range keys {
		for _, checks := range []map[checkKey]checkVersion{old, cl.checks.items} {
			if check, ok := checks[key]; ok && check.service == "" {
				nodes[key.node] = true
			} else if ok {
				cl.refetchService(check.service)
			}
		}
	}
	cl.refetchNodes(nodes)
	return len(keys) > 0
}

func (cl *cluster) namesChanged(old map[string][]string) bool {
	services := differences(old, cl.names.items, slices.Equal)
	for _, service := range services {
		cl.refetchService(service)
		for f := range cl.feeds {
			f.reconsider(service)
		}
	}
	for f := range cl.feeds {
		signal(f.changed)
	}
	return len(services) > 0
}

func (cl *cluster) nodesChanged(old map[string]uint64) bool {
	nodes := map[string]bool{}
	for _, node := range differences(old, cl.nodes.items, func(a, b uint64) bool { return a == b }) {
		nodes[node] = true
	}
	cl.refetchNodes(nodes)
	return len(nodes) > 0
}

func (cl *cluster) refetchService(service string) {
	for _, e := range cl.named(service) {
		cl.queue.push(e, urgent)
	}
}

func (cl *cluster) refetchNodes(nodes map[string]bool) {
	if len(nodes) == 0 {
		return
	}
	for e := range cl.all {
		// A filter may select by node, and a fetch under way may bring instances on any.
		if e.query.filter != "" || e.fetching || slices.ContainsFunc(e.places, func(p place) bool { return nodes[p.node] }) {
			cl.queue.push(e, urgent)
		}
	}
}

// differences returns the keys that were added, changed or removed.
func differences[K comparable, V any](before, after map[K]V, same func(a, b V) bool) []K {
	var keys []K
	for key, value := range after {
		if old, ok := before[key]; !ok || !same(old, value) {
			keys = append(keys, key)
		}
	}
	for key := range before {
		if _, ok := after[key]; !ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func fetchChecks(c *Client, q *query, options *api.QueryOptions) (map[checkKey]checkVersion, int, *api.QueryMeta, error) {
	list, n, meta, err := fetchSlice[struct {
		Node, CheckID, ServiceName string
		ModifyIndex                uint64
	}](c, q, options)
	checks := make(map[checkKey]checkVersion, n)
	for _, check := range list {
		checks[checkKey{check.Node, check.CheckID}] = checkVersion{check.ServiceName, check.ModifyIndex}
	}
	return checks, n, meta, err
}

func fetchNames(c *Client, _ *query, options *api.QueryOptions) (map[string][]string, int, *api.QueryMeta, error) {
	names, meta, err := c.api.Catalog().Services(options)
	if names == nil {
		names = map[string][]string{}
	}
	for _, tags := range names {
		slices.Sort(tags) // Consul's order differs from one answer to the next
	}
	return names, len(names), meta, err
}

func fetchNodes(c *Client, q *query, options *api.QueryOptions) (map[string]uint64, int, *api.QueryMeta, error) {
	list, n, meta, err := fetchSlice[struct {
		Node        string
		ModifyIndex uint64
	}](c, q, options)
	nodes := make(map[string]uint64, n)
	for _, node := range list {
		nodes[node.Node] = node.ModifyIndex
	}
	return nodes, n, meta, err
}
