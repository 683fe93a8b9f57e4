package policy

import (
	"context"
	"errors"
	"time"

	"edge/internal/h1"
	"edge/internal/sock"
	"edge/upstream"
)

// forward sends the request to an endpoint, and answers for it if that fails.
func (x *Exchange) forward() {
	if !x.tryEndpoints((*Exchange).send) {
		x.fail(x.failure)
		return
	}
	x.status = x.Response.Status
	x.answered.Store(true)
	x.download.exchange = x
}

// tryEndpoints runs attempt on one endpoint after another, for as long as that is safe.
func (x *Exchange) tryEndpoints(attempt func(*Exchange) error) (succeeded bool) {
	x.call.Begin(x.arm.Service, x.hint)
	x.calling = true
	for first := true; ; first = false {
		endpoint, err := x.call.Next(x)
		if err != nil {
			if first || errors.Is(err, context.Canceled) {
				x.failure = notAdmitted(err)
			}
			return false
		}
		if !first {
			x.retries++
		}
		x.endpoint, x.timeouts = endpoint, endpoint.Settings().Timeouts
		if err = attempt(x); err == nil {
			x.failure = failure{}
			x.call.Report(upstream.Answered)
			return true
		}
		x.failure = x.classify(err)
		x.call.Report(x.failure.outcome)
		if !x.mayRepeat(&x.failure) {
			return false
		}
	}
}

// mayRepeat rewinds the request if it can go again: once a byte may have
// reached an endpoint, only an idempotent one can (RFC 9110 §9.2.2).
func (x *Exchange) mayRepeat(f *failure) bool {
	return f.retry && (f.outcome == upstream.Unreachable || x.Request.Idempotent()) && x.upload.rewind()
}

func (x *Exchange) send() error {
	if protocol := x.endpoint.Settings().Protocol; protocol == upstream.H2C || protocol == upstream.H2 {
		return x.sendHTTP2()
	}
	return x.sendHTTP1()
}

// pools holds the connections to one endpoint. Only the one for its protocol is used.
type pools struct {
	http1 *h1.Pool
	http2 *h2Transport
}

func (p *pools) Close() {
	p.http1.Close()
	if p.http2 != nil {
		p.http2.CloseIdleConnections()
	}
}

func (x *Exchange) pools() *pools {
	p, _ := x.endpoint.Pool(x.engine.newPools).(*pools)
	return p
}

func (e *Engine) newPools(endpoint *upstream.Endpoint) upstream.Pool {
	return &pools{http1: h1.NewPool(), http2: e.newH2Transport(endpoint)}
}

func (x *Exchange) sendHTTP1() error {
	settings := x.endpoint.Settings()
	var pool *h1.Pool
	if settings.ProxyProtocol == 0 { // else a connection belongs to one client
		pool = x.pools().http1
	}
	x.upload.keep = x.Request.Idempotent()
	x.download.source = &x.trip.Body
	for prepared, usePool := false, pool != nil; ; {
		now := sock.Uptime()
		conn, err := x.connection(pool, usePool, now)
		if err == nil && !prepared {
			if err = x.trip.Prepare(&x.Request, x.target, x.upstreamHost(x.endpoint.Authority()), x.upload.body()); err != nil {
				_ = conn.Socket().Close()
			}
		}
		if err != nil {
			return err
		}
		err = x.trip.Do(conn, pool, now, &x.Response, (*caller)(x))
		if err == nil {
			return nil
		}
		if prepared = errors.Is(err, sock.ErrStale); prepared {
			continue
		}
		// A close that crossed the request on the wire says nothing against the
		// endpoint, which may be the only one: try it on a new connection.
		if f := x.classify(err); !conn.Reused() || x.trip.Heard() || settings.Retries == 0 || !x.mayRepeat(&f) {
			return err
		}
		usePool = false
	}
}

func (x *Exchange) connection(pool *h1.Pool, usePool bool, now time.Duration) (*h1.Conn, error) {
	if usePool {
		if conn := pool.Get(x.stripe, now); conn != nil {
			return conn, nil
		}
	}
	stream, err := x.dial("http/1.1")
	return &h1.Conn{Stream: stream}, err
}
