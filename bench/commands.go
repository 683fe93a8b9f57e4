package main

import (
	"context"
	"fmt"
	"time"

	"edge/bench/internal/subject"
)

// commandsRow times what an operator waits for. Every route has had a request, so it has its metrics.
func commandsRow(ctx context.Context, b *bench, r row) {
	names := []string{"Start to ready", "`edge check`", "`edge status`", "`/metrics`", "`/api/status`"}
	seconds := make([][]float64, len(names))
	for range b.rounds {
		times, err := b.timeCommands(ctx)
		if b.record(r.name, err); err != nil {
			return
		}
		for i, d := range times {
			seconds[i] = append(seconds[i], d.Seconds())
		}
	}
	t := table{{"", "ms"}}
	for i, name := range names {
		t = append(t, []string{name, number(median(seconds[i])*1e3, 0)})
	}
	t.print(r.title)
}

func (b *bench) timeCommands(ctx context.Context) ([]time.Duration, error) {
	p, err := b.named(subject.Edge).Start(ctx, subject.Setup{Services: 1000, Endpoints: b.backends.Fleet[:3]}, b.proxyCPUs)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	get := func(path string) func() error {
		return func() error {
			_, err := fetch("http://" + p.Admin + path)
			return err
		}
	}
	command := func(args ...string) func() error {
		return func() error {
			if out, err := p.Command(append([]string{b.edge}, args...)...).CombinedOutput(); err != nil {
				return fmt.Errorf("edge %s: %w\n%s", args[0], err, out)
			}
			return nil
		}
	}
	if err := p.Await(get("/ready")); err != nil {
		return nil, err
	}
	times := []time.Duration{time.Since(p.Launched)}

	target := p.Plain()
	for _, target.Host = range p.Hosts() {
		if err := small().Check(target); err != nil {
			return nil, err
		}
	}
	for _, step := range []func() error{
		command("check"), command("status", "--state-dir", p.Path("state")), get("/metrics"), get("/api/status"),
	} {
		start := time.Now()
		if err := step(); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times, nil
}
