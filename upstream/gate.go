package upstream

import (
	"sync/atomic"
	"time"
)

// gate enforces a Limit. Waiting requests enter in the order that they came.
type gate struct {
	limit  Limit
	slots  chan struct{}
	queued atomic.Int64
}

func newGate(limit Limit) *gate {
	if limit.InFlight <= 0 {
		return nil
	}
	return &gate{limit: limit, slots: make(chan struct{}, limit.InFlight)}
}

func (g *gate) enter(w Waiter) error {
	select {
	case g.slots <- struct{}{}:
		return nil
	default:
	}
	defer g.queued.Add(-1)
	if g.queued.Add(1) > int64(g.limit.Queue) {
		return ErrOverloaded
	}
	var timeout <-chan time.Time
	if g.limit.QueueTimeout > 0 {
		timeout = time.After(g.limit.QueueTimeout)
	}
	ctx := w.Context()
	select {
	case g.slots <- struct{}{}:
		return nil
	case <-timeout:
		return ErrOverloaded
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) exit() { <-g.slots }
