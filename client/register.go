package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"edge/upstream/consul"
)

const (
	// DefaultWait is the default of [Instance.Wait].
	DefaultWait = 5 * time.Second
	// DefaultDrainTimeout is the default of [Instance.DrainTimeout].
	DefaultDrainTimeout = 30 * time.Second

	// deregisterTimeout keeps an agent that hangs from using up the time that a
	// supervisor allows for stopping.
	deregisterTimeout = 3 * time.Second
)

// Instance describes a provider of a service. It needs a Name and an Addr.
type Instance struct {
	Name string
	// Addr is the HOST:PORT at which callers reach it. [Client.Serve] defaults it
	// to the listener's. In the catalog, a host that is empty or unspecified
	// (0.0.0.0, ::) stands for the agent's node; a KV record needs a real one.
	Addr string

	// Tags, Meta and Weight are for the catalog only.
	Tags   []string
	Meta   map[string]string
	Weight int
	// GRPC marks a KV record as a gRPC server's.
	GRPC bool

	// TTL is how long the instance counts as alive after a heartbeat, of which
	// there are three per TTL. The default is 10s in the catalog and 5s in KV.
	TTL time.Duration
	// Health, if set, is asked before each heartbeat. While it returns an
	// error, the instance gets no calls.
	Health func(context.Context) error

	// Wait is how long the instance serves on after it has left Consul, so that
	// every caller hears of that first.
	Wait time.Duration
	// DrainTimeout is how long [Client.Serve] then lets calls in flight finish.
	DrainTimeout time.Duration
}

// Registration is an instance's presence in Consul. It is renewed in the
// background, through outages and restarts of the agent.
type Registration struct {
	lease *consul.Lease
	wait  time.Duration
}

// Register registers an instance, and returns once Consul has it. It keeps
// trying until ctx ends; after it has returned, ctx no longer matters.
func (c *Client) Register(ctx context.Context, instance Instance) (*Registration, error) {
	r, err := c.Announce(instance)
	if err != nil {
		return nil, err
	}
	if err := r.lease.Wait(ctx); err != nil {
		// An attempt may have landed after all. Its error would only repeat this one.
		_ = r.Deregister(context.WithoutCancel(ctx))
		return nil, fmt.Errorf("registering %q: %w", instance.Name, err)
	}
	return r, nil
}

// Announce is [Client.Register] without the wait, for a provider that should
// start even while Consul is down. It fails only if the instance is invalid.
func (c *Client) Announce(instance Instance) (*Registration, error) {
	host, portText, err := net.SplitHostPort(instance.Addr)
	port, portErr := strconv.Atoi(portText)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("cannot register %q: the address %q is not HOST:PORT", instance.Name, instance.Addr)
	}
	if net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	options := c.directory().Options()
	lease, err := options.Consul.Register(consul.Registration{
		Name: instance.Name, Host: host, Port: port,
		Tags: instance.Tags, Meta: instance.Meta, Weight: instance.Weight,
		TTL: instance.TTL, Health: instance.Health,
		KVPrefix: options.KVPrefix, GRPC: instance.GRPC,
	})
	if err != nil {
		return nil, err
	}
	return &Registration{lease, orDefault(instance.Wait, DefaultWait)}, nil
}

// Leave deregisters and then waits for [Instance.Wait], or until ctx ends. Go on
// serving until it returns. It waits even if Consul could not be told.
func (r *Registration) Leave(ctx context.Context) error {
	err := r.Deregister(ctx)
	select {
	case <-time.After(r.wait):
		return err
	case <-ctx.Done():
		return errors.Join(err, ctx.Err())
	}
}

// Deregister leaves Consul with no wait, for an instance that can no longer
// serve. If it fails, the registration lapses for want of heartbeats.
func (r *Registration) Deregister(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, deregisterTimeout)
	defer cancel()
	return r.lease.Deregister(ctx)
}
