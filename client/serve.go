package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
)

// Server is what [Client.Serve] runs. An [*http.Server] is one.
type Server interface {
	// Serve accepts connections until the server is shut down or closed.
	Serve(net.Listener) error
	// Shutdown stops accepting, and waits for calls in flight until ctx ends.
	Shutdown(ctx context.Context) error
	// Close cuts every connection.
	Close() error
}

// Serve runs server on listener as a registered instance. When ctx ends, it
// deregisters, serves on for [Instance.Wait], drains, and returns. The error is
// nil if Consul was told and no call was cut. If the server fails, the instance
// is deregistered at once.
//
// Serve starts even while Consul is down, and registers when it can. It closes
// the listener, and wraps the Handler and ConnState of an [*http.Server]. For
// HTTPS, pass a listener from [crypto/tls.NewListener].
func (c *Client) Serve(ctx context.Context, server Server, listener net.Listener, instance Instance) error {
	defer listener.Close()
	instance.Addr = cmp.Or(instance.Addr, listener.Addr().String())
	registration, err := c.Announce(instance)
	if err != nil {
		return err
	}
	if s, ok := server.(*http.Server); ok {
		server = newHTTPServer(s, listener, ctx.Done())
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()

	lasting := context.WithoutCancel(ctx)
	select {
	case err = <-served:
		err = errors.Join(err, registration.Deregister(lasting))
	case <-ctx.Done():
		err = registration.Leave(lasting)
	}
	draining, cancel := context.WithTimeout(lasting, orDefault(instance.DrainTimeout, DefaultDrainTimeout))
	defer cancel()
	if cut := server.Shutdown(draining); cut != nil {
		return errors.Join(err, fmt.Errorf("calls were cut while draining: %w", cut), server.Close())
	}
	return err
}
