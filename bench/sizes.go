package main

import (
	"context"
	"fmt"

	"edge/bench/internal/backend"
	"edge/bench/internal/load"
	"edge/bench/internal/subject"
)

// path is a way for a body to cross the proxy.
type path struct {
	name, title string
	tls, http2  bool
	upload      bool
}

func sizeRows() (rows []row) {
	for _, p := range []path{
		{name: "get", title: "Download"},
		{name: "get-tls", title: "Download over TLS", tls: true},
		{name: "get-http2", title: "Download over HTTP/2", tls: true, http2: true},
		{name: "put", title: "Upload", upload: true},
		{name: "put-tls", title: "Upload over TLS", upload: true, tls: true},
		{name: "put-http2", title: "Upload over HTTP/2", upload: true, tls: true, http2: true},
	} {
		rows = append(rows, row{p.name, p.title + ", by size", p.run})
	}
	return rows
}

func (p path) run(ctx context.Context, b *bench, r row) {
	for _, size := range backend.Sizes() {
		r.title = fmt.Sprintf("%s, %s bytes", p.title, count(float64(size)))
		p.workload(size).run(ctx, b, r)
	}
}

func (p path) workload(size int) workload {
	w := workload{setup: subject.Setup{TLS: p.tls, Uploads: p.upload}, byCPU: true}
	request := load.Request{Path: backend.SizedPath(size), Want: backend.Body(size)}
	if p.upload {
		request = load.Request{Body: backend.Body(size), Want: backend.Body(backend.SmallSize)}
		w.backend = func(s *backend.Set) string { return s.Sink }
	}
	w.generator = load.Wrk{Request: request, Connections: 16}
	if p.http2 {
		w.generator = load.H2load{Request: request, Connections: 4, Streams: 4}
	}
	return w
}
