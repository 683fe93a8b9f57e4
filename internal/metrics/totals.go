package metrics

// Counts are numbers of requests, with TCP connections among them.
type Counts struct {
	Requests int64 `json:"requests"`
	// ClientErrors were answered with 4xx.
	ClientErrors int64 `json:"client_errors"`
	// Errors were answered with 5xx, or failed with no error status to show for it.
	Errors int64 `json:"errors"`
}

// Totals cover all the requests of this process, and never fall.
type Totals struct {
	Counts
	Express  int64 `json:"express"`
	Standard int64 `json:"standard"`
	Retries  int64 `json:"retries"`
	BytesIn  int64 `json:"bytes_in"`
	BytesOut int64 `json:"bytes_out"`
	// Latency[i] counts the requests above bound i-1, up to bound i. The last
	// one has no upper bound.
	Latency [bucketCount]int64 `json:"latency"`
}

// RouteTraffic is the part of the totals that one route gave to one service.
type RouteTraffic struct {
	Route   string `json:"route"`
	Service string `json:"service"`
	Counts
}

// Traffic is what the status page draws. Rates come from two readings.
type Traffic struct {
	Totals
	// LatencyBounds are in seconds.
	LatencyBounds [boundCount]float64 `json:"latency_bounds"`
	// Routes lists those that have had a request, in no order.
	Routes []RouteTraffic `json:"routes"`
}

// Traffic reads the counters, at a small fraction of the cost of a scrape.
func (m *Metrics) Traffic() Traffic {
	t := Traffic{Routes: []RouteTraffic{}}
	for i, bound := range latencyBounds {
		t.LatencyBounds[i] = bound.Seconds()
	}
	t.Totals = m.readAll(func(key labels, r *reading) {
		route := RouteTraffic{Route: key.route, Service: key.service}
		route.count(r)
		t.Routes = append(t.Routes, route)
	})
	return t
}

func (c *Counts) count(r *reading) {
	for _, o := range r.outcomes {
		c.Requests += o.count
		switch {
		case o.code >= 400 && o.code < 500:
			c.ClientErrors += o.count
		case o.code >= 500 || o.cause != "":
			c.Errors += o.count
		}
	}
}

func (t *Totals) add(r *reading) {
	t.count(r)
	for _, o := range r.outcomes {
		switch {
		case o.code == codeTCP:
		case o.express:
			t.Express += o.count
		default:
			t.Standard += o.count
		}
	}
	t.Retries += r.retries
	t.BytesIn += r.bytesIn
	t.BytesOut += r.bytesOut
	for i, n := range r.buckets {
		t.Latency[i] += n
	}
}
