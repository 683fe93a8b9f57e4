package main

import (
	"context"
	"fmt"
	"time"

	"edge/bench/internal/load"
	"edge/bench/internal/subject"
)

// idleConnections keeps a proxy's tunnels, at two descriptors each, under a limit of 20,000.
const idleConnections = 8000

func idleRow(ctx context.Context, b *bench, r row) {
	web := []string{b.backends.HTTP}
	kinds := []struct {
		setup subject.Setup
		open  load.Opener
	}{
		{subject.Setup{Endpoints: web}, small().Open},
		{subject.Setup{Endpoints: web, TLS: true}, small().Open},
		{subject.Setup{Endpoints: []string{b.backends.WebSocket}, Streams: true}, load.OpenWebSocket},
	}
	t := table{{"", "Plain, KiB", "TLS, KiB", "WebSocket, KiB"}}
	for _, s := range b.subjects {
		line := []string{s.Name}
		for _, kind := range kinds {
			bytes, err := b.idleCost(ctx, s, kind.setup, kind.open)
			b.record(r.name+", "+s.Name, err)
			line = append(line, cell(number(bytes/1024, 1), err))
		}
		t = append(t, line)
	}
	t.print(r.title)
}

// idleCost is the growth in resident memory for each connection that has made one exchange.
func (b *bench) idleCost(ctx context.Context, s *subject.Subject, setup subject.Setup, open load.Opener) (float64, error) {
	p, err := s.Start(ctx, setup, b.proxyCPUs)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	if err := p.Await(func() error {
		_, closeConns, err := load.OpenMany(p.Target(), connections, open)
		if err == nil {
			closeConns()
		}
		return err
	}); err != nil {
		return 0, err
	}
	before, err := p.Usage()
	if err != nil {
		return 0, err
	}
	_, closeConns, err := load.OpenMany(p.Target(), idleConnections, open)
	if err != nil {
		return 0, err
	}
	defer closeConns()
	time.Sleep(b.duration / 2)
	after, err := p.Usage()
	if err == nil && after.Descriptors < idleConnections {
		err = fmt.Errorf("only %d descriptors are open: it has closed connections", after.Descriptors)
	}
	return float64(after.RSS-before.RSS) / idleConnections, err
}
