// Package directory holds the services that a client has been asked for. It
// lets package client and its sub-packages share them without making them public.
package directory

import (
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"edge/upstream"
	"edge/upstream/consul"
)

// ErrClosed is the error of every look-up after Close.
var ErrClosed = errors.New("the client is closed")

// Options says where services are found, and how they are called.
type Options struct {
	Consul   *consul.Client
	KVPrefix string // empty for the catalog
	Settings upstream.Settings
	Log      *slog.Logger
}

// Directory maps names to services, which it creates on first use.
type Directory struct {
	options  Options
	registry *upstream.Registry
	services sync.Map // name to *upstream.Service
	closed   atomic.Bool
}

// New returns an empty directory, which owns o.Consul.
func New(o Options) *Directory {
	return &Directory{options: o, registry: upstream.NewRegistry(upstream.Options{Log: o.Log})}
}

// Options returns what New was given.
func (d *Directory) Options() *Options { return &d.options }

// Service returns the named service, and from then on keeps it fresh.
func (d *Directory) Service(name string) (*upstream.Service, error) {
	if d.closed.Load() {
		return nil, ErrClosed
	}
	if s, ok := d.services.Load(name); ok {
		return s.(*upstream.Service), nil
	}
	if strings.Trim(name, ".") == "" || strings.Contains(name, "/") {
		return nil, fmt.Errorf("%q is not the name of a service", name)
	}
	name = strings.Clone(name) // it may be part of a long URL
	source := d.options.Consul.Catalog(consul.Query{Service: name})
	if d.options.KVPrefix != "" {
		source = d.options.Consul.KV(path.Join(d.options.KVPrefix, name))
	}
	// Callers that race here all get the one service that the registry has for the ID.
	s := d.registry.Ensure(upstream.Spec{ID: name, Name: name, Source: source, Settings: d.options.Settings})
	d.services.Store(name, s)
	return s, nil
}

// Close stops all watches and heartbeats.
func (d *Directory) Close() {
	d.closed.Store(true)
	d.registry.Close()
	d.options.Consul.Close()
}

// Explain adds to a failure to pick from s what is known of its cause.
func Explain(s *upstream.Service, err error) error {
	if errors.Is(err, upstream.ErrNoEndpoint) {
		switch status := s.Status(); {
		case status.SourceError != "":
			err = fmt.Errorf("%w: asking Consul: %s", err, status.SourceError)
		case !status.Answered:
			err = fmt.Errorf("%w: Consul has not answered yet", err)
		case len(status.Endpoints) == 0:
			err = fmt.Errorf("%w: none is registered", err)
		default:
			first := status.Endpoints[0]
			err = fmt.Errorf("%w: %s is %s: %q", err, first.Addr, first.State, first.Reason)
		}
	}
	return fmt.Errorf("service %q: %w", s.Name(), err)
}
