package client

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// silentGrace is how long a connection has to send a request once the listener has closed.
	silentGrace   = time.Second
	graceInterval = 10 * time.Millisecond
)

// httpServer drains an http.Server without loss to callers that have not heard
// of its departure, as while Consul is down. Shutdown alone closes connections
// under them and drops a request that was just read, so here it comes last.
type httpServer struct {
	*http.Server
	listener  net.Listener
	accepting chan struct{} // closed when Serve has returned
	open      atomic.Int64
}

// newHTTPServer wraps server's hooks. Once leaving is closed, each HTTP/1
// connection ends with its next response.
func newHTTPServer(server *http.Server, listener net.Listener, leaving <-chan struct{}) *httpServer {
	s := &httpServer{Server: server, listener: listener, accepting: make(chan struct{})}
	handler, connState := server.Handler, server.ConnState
	if handler == nil {
		handler = http.DefaultServeMux
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-leaving:
			if r.ProtoMajor == 1 && r.Header.Get("Upgrade") == "" {
				w.Header().Set("Connection", "close")
			}
		default:
		}
		handler.ServeHTTP(w, r)
	})
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.open.Add(1)
		case http.StateClosed, http.StateHijacked:
			s.open.Add(-1)
		case http.StateActive, http.StateIdle:
		}
		if connState != nil {
			connState(conn, state)
		}
	}
	return s
}

func (s *httpServer) Serve(l net.Listener) error {
	defer close(s.accepting)
	return s.Server.Serve(l)
}

func (s *httpServer) Shutdown(ctx context.Context) error {
	s.listener.Close()
	<-s.accepting
	grace, cancel := context.WithTimeout(ctx, silentGrace)
	defer cancel()
	for s.open.Load() > 0 && grace.Err() == nil {
		time.Sleep(graceInterval)
	}
	return s.Server.Shutdown(ctx)
}
