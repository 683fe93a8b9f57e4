// Package proxy accepts client connections and gives each to whatever serves
// it: express for HTTP/1.x, a tunnel for TCP, or the standard carrier, which is
// here and runs on net/http, for HTTP/2 and for HTTP/1.x while express is off.
//
// Every connection is tracked from accept on, so none is missed by a drain,
// and a listener that is full or short of descriptors makes room by closing
// those that have kept it waiting longest.
package proxy

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"sync"

	"edge/drain"
	"edge/internal/express"
	"edge/internal/policy"
	"edge/internal/sock"
	"edge/internal/stripe"
	"edge/internal/tunnel"
)

// Front is the client-facing side of one process.
type Front struct {
	engine  *policy.Engine
	tracker *drain.Tracker
	log     *slog.Logger
	express express.Carrier
	memory  memoryWatch
	// shuttles has one for each CPU.
	shuttles []sock.Shuttle

	mu sync.Mutex
	// listeners is keyed by the address that each is bound to.
	listeners map[string]*Listener
}

// New returns a front with no listeners.
func New(engine *policy.Engine, tracker *drain.Tracker, log *slog.Logger) *Front {
	f := &Front{engine: engine, tracker: tracker, log: log, shuttles: make([]sock.Shuttle, stripe.Count()), listeners: map[string]*Listener{}}
	f.express = express.Carrier{Engine: engine, Log: log, ServeHTTP1: f.serveHTTP1, ServeHTTP2: f.serveHTTP2}
	f.memory.tracker, f.memory.log, f.memory.scarce = tracker, log, sock.MemoryScarce
	return f
}

func (f *Front) anyShuttle() *sock.Shuttle { return &f.shuttles[rand.IntN(len(f.shuttles))] }

// Adopt takes a connection that the previous process offers, and with it the
// files. It reads nothing until start is called. After an error the files are
// still the caller's.
func (f *Front) Adopt(payload []byte, files []*os.File) (start func(), err error) {
	parcel, err := drain.OpenParcel(payload, len(files))
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	l := f.listeners[parcel.Listener]
	f.mu.Unlock()
	if l == nil {
		return nil, fmt.Errorf("there is no listener on %s", parcel.Listener)
	}
	if config := l.terms.Load(); config.TLS != nil || (config.TCP && parcel.Tunnel == nil) {
		return nil, fmt.Errorf("the listener on %s has changed its protocol", parcel.Listener)
	}
	socket, err := sock.NewConn(files[0], parcel.Client)
	if err != nil {
		return nil, err
	}
	var link *policy.Link
	if parcel.Tunnel != nil {
		if link, err = f.adoptLink(parcel.Tunnel, files[1]); err != nil {
			return nil, err
		}
	}
	conn := l.track(socket).conn
	conn.Stream.Preload(parcel.Pending)
	if parcel.Local.IsValid() {
		conn.Peer.Local = func() netip.AddrPort { return parcel.Local }
	}
	if link != nil {
		return func() { tunnel.Resume(conn, link, *parcel.Tunnel) }, nil
	}
	return func() { go f.express.Serve(conn, drain.Idle) }, nil
}

func (f *Front) adoptLink(parcel *drain.TunnelParcel, file *os.File) (*policy.Link, error) {
	socket, err := sock.NewConn(file, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	stream := sock.NewStream(socket, f.engine.Buffers(), sock.SmallBuffer)
	link, ok := f.engine.Resume(stream, parcel.Service, parcel.Endpoint)
	if !ok {
		return nil, errors.New("the tunnel's endpoint has left")
	}
	stream.Preload(parcel.Pending)
	return link, nil
}
