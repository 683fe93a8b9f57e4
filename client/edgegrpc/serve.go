package edgegrpc

import (
	"context"
	"net"

	"google.golang.org/grpc"

	"edge/client"
)

// Serve is [client.Client.Serve] for a gRPC server: it registers the instance,
// and when ctx ends deregisters, serves on for the instance's Wait, and drains.
func Serve(ctx context.Context, c *client.Client, server *grpc.Server, listener net.Listener, instance client.Instance) error {
	instance.GRPC = true
	return c.Serve(ctx, drainable{server}, listener, instance)
}

type drainable struct{ *grpc.Server }

func (s drainable) Shutdown(ctx context.Context) error {
	drained := make(chan struct{})
	go func() {
		s.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s drainable) Close() error {
	// Stop cuts the connections at once, but can then block behind a
	// GracefulStop that waits for a handler which ignores its context.
	go s.Stop()
	return nil
}
