package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"edge/drain"
	"edge/internal/inbound"
	"edge/internal/policy"
	"edge/internal/sock"
)

const (
	defaultMaxConnections = 100_000
	maxSpares             = 128
	// fullPause is how long a listener that cannot accept waits before it looks again.
	fullPause = 50 * time.Millisecond
)

// ListenerConfig says how a listener treats new connections.
type ListenerConfig struct {
	Name string
	// TLS is nil for a plain listener.
	TLS *tls.Config
	// TCP tunnels connections instead of reading HTTP from them.
	TCP bool
	// ProxyProtocol requires a PROXY header, and so a trusted proxy.
	ProxyProtocol bool
	// RedirectHTTPS is the port that plain requests are sent to, or 0.
	RedirectHTTPS int
	// MaxConnections is 100,000 if 0.
	MaxConnections int
}

// Listener accepts on one socket. Its methods are for one goroutine.
type Listener struct {
	front  *Front
	socket *sock.Listener
	conns  *drain.Group
	config atomic.Pointer[ListenerConfig]
	facts  atomic.Pointer[policy.Listener]

	// accepted goes to the spare goroutines.
	accepted chan *inbound.Conn
	spares   atomic.Int32

	closing chan struct{}
	stopped chan struct{} // nil until Start
	// Each kind of trouble is logged now and then, however often it happens.
	fullLog, clientLog rate.Sometimes
}

// Listen prepares to accept on a copy of socket.
func (f *Front) Listen(socket syscall.Conn, config ListenerConfig) (*Listener, error) {
	own, err := sock.NewListener(socket)
	if err != nil {
		return nil, err
	}
	l := &Listener{front: f, socket: own, conns: f.tracker.NewGroup(), accepted: make(chan *inbound.Conn), closing: make(chan struct{})}
	l.fullLog.Interval, l.clientLog.Interval = 10*time.Second, time.Second
	l.Update(config)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listeners[own.Address()] = l
	return l, nil
}

// Update applies to new connections. Those that are open take the name and the redirect.
func (l *Listener) Update(config ListenerConfig) {
	config.MaxConnections = cmp.Or(config.MaxConnections, defaultMaxConnections)
	if config.TLS != nil && !config.TCP {
		config.TLS = config.TLS.Clone()
		config.TLS.NextProtos = slices.Concat([]string{"h2", "http/1.1", "http/1.0"}, config.TLS.NextProtos)
	}
	l.facts.Store(&policy.Listener{Name: config.Name, RedirectHTTPS: config.RedirectHTTPS})
	l.config.Store(&config)
	if l.stopped != nil {
		l.setDeferring()
	}
}

// PrepareOutgoing comes before a config that drops or renames the listener. Until
// any Update, its connections keep the routes and policies that were meant for it.
func (l *Listener) PrepareOutgoing() { l.facts.Store(l.front.engine.Outgoing(*l.facts.Load())) }

// setDeferring waits for Start, since until then the socket may be another process's.
func (l *Listener) setDeferring() {
	if l.config.Load().TCP { // the endpoint may be the one to speak first
		l.socket.StopDeferring()
	} else {
		l.socket.AllowDeferring()
	}
}

// PrepareClose returns how long the listener must go on accepting before the
// socket's last copy can close without loss. That is 0 unless it has been busy.
func (l *Listener) PrepareClose() time.Duration { return l.socket.StopDeferring() }

// Start begins to accept.
func (l *Listener) Start() {
	l.stopped = make(chan struct{})
	l.setDeferring()
	go l.acceptAll()
}

func (l *Listener) acceptAll() {
	defer close(l.stopped)
	defer close(l.accepted)
	for l.awaitRoom() {
		socket, err := l.socket.Accept()
		switch {
		case err == nil:
			l.dispatch(l.track(socket))
		case errors.Is(err, os.ErrDeadlineExceeded):
			return
		default:
			l.warnFull("cannot accept: " + err.Error())
			l.pause()
		}
	}
}

// dispatch prefers a goroutine that has served before: growing a new one's stack
// takes a tenth of the time of a connection that makes one request.
func (l *Listener) dispatch(conn *inbound.Conn) {
	select {
	case l.accepted <- conn:
	default:
		go l.work(conn)
	}
}

// work serves conn, and then waits as a spare for another, unless there are enough spares or the listener closes.
func (l *Listener) work(conn *inbound.Conn) {
	for conn != nil {
		l.open(conn)
		conn = nil
		if l.spares.Add(1) <= maxSpares {
			conn = <-l.accepted
		}
		l.spares.Add(-1)
	}
}

// awaitRoom returns once there is room for another connection, or false if the listener is closing.
func (l *Listener) awaitRoom() bool {
	for {
		var shed func() int
		var why string
		switch {
		case l.conns.Len() >= l.config.Load().MaxConnections:
			shed, why = l.conns.Shed, "it has reached max_connections"
		case l.socket.Crowded():
			shed, why = l.front.tracker.Shed, "the process is running out of file descriptors"
		default:
			return true
		}
		if l.socket.HasQueued() {
			l.warnFull(why)
			if shed() > 0 {
				time.Sleep(time.Millisecond) // lets their goroutines release what they hold
				continue
			}
		}
		if !l.pause() {
			return false
		}
	}
}

func (l *Listener) pause() (stillOpen bool) {
	select {
	case <-l.closing:
		return false
	case <-time.After(fullPause):
		return true
	}
}

func (l *Listener) warnFull(why string) {
	l.fullLog.Do(func() {
		l.front.log.Warn("listener is full: new connections wait, and silent ones are closed",
			"listener", l.config.Load().Name, "reason", why, "connections", l.conns.Len())
	})
}

func (l *Listener) track(socket *sock.Conn) *inbound.Conn {
	defer l.front.memory.ensure()
	socket.SendTimeout = l.front.engine.Config().Limits.SendTimeout
	return &inbound.Conn{
		Stream:   sock.NewStream(socket, l.front.engine.Buffers(), sock.SmallBuffer),
		Tracked:  l.conns.Add(socket),
		Peer:     policy.NewPeer(&l.facts, socket.Peer(), socket.Local),
		Listener: l.socket.Address(),
		Shuttle:  l.front.anyShuttle(),
	}
}

// Close stops accepting, and has the listener's connections drain unless the
// process is retired. With takeQueued it first accepts the connections that
// are waiting, which closing the socket's last copy would reset.
func (l *Listener) Close(takeQueued bool) {
	close(l.closing)
	l.socket.Interrupt()
	if l.stopped != nil {
		<-l.stopped
	}
	// Under a flood the queue is never empty, so the time is bounded.
	for until := time.Now().Add(drain.Grace); takeQueued && time.Now().Before(until); {
		socket, err := l.socket.AcceptQueued()
		if err != nil {
			break
		}
		go l.open(l.track(socket))
	}
	_ = l.socket.Close()
	l.conns.Close()

	l.front.mu.Lock()
	defer l.front.mu.Unlock()
	if l.front.listeners[l.socket.Address()] == l {
		delete(l.front.listeners, l.socket.Address())
	}
}
