package consul

import "maps"

// Indexes describes the last answer to each query. Kept across a cold start, it
// tells a Consul that has lost its data from one where instances have
// deregistered, which always raises the index.
type Indexes map[string]Mark

// Mark is what is remembered of an answer.
type Mark struct {
	Index  uint64 `json:"index"`
	Filled bool   `json:"filled,omitempty"`
}

// Expect has a first answer that cannot have followed the one in saved doubted,
// as after an outage. It must come before anything is watched.
func (c *Client) Expect(saved Indexes) { c.expected.Store(new(maps.Clone(saved))) }

// Indexes returns what to give to Expect in a later process.
func (c *Client) Indexes() Indexes {
	indexes := Indexes{}
	doubting := c.outage.doubtLeft(c.doubtWindow) > 0
	note := func(q *query, last Mark) {
		if saved := c.expectedMark(q); (doubting || last.Index == 0) && saved.Index >= last.Index {
			last = saved
		}
		indexes[c.indexKey(q)] = last
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, catalog := range c.catalogs {
		catalog.mu.Lock()
		for e := range catalog.all {
			note(&e.query, Mark{e.index, len(e.places) > 0})
		}
		if cl := catalog.cluster; cl != nil {
			note(&query{path: namesPath, datacenter: cl.datacenter}, Mark{cl.names.index, len(cl.names.items) > 0})
		}
		catalog.mu.Unlock()
	}
	c.kv.mu.Lock()
	defer c.kv.mu.Unlock()
	for _, f := range c.kv.folders {
		note(&f.query, f.mark)
	}
	return indexes
}

func (c *Client) indexKey(q *query) string {
	return q.path + "?" + q.filter + c.origin(q.datacenter)
}

func (c *Client) expectedMark(q *query) Mark {
	if saved := c.expected.Load(); saved != nil {
		return (*saved)[c.indexKey(q)]
	}
	return Mark{}
}

// lostData judges the first answer to q.
func (c *Client) lostData(q *query, first Mark) bool {
	saved := c.expectedMark(q)
	lost := first.Index < saved.Index || first.Index == saved.Index && saved.Filled && !first.Filled
	if lost {
		c.outage.rewound()
	}
	return lost
}
