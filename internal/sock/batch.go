package sock

import (
	"net"
	"runtime"
	"sync"
)

// Batcher merges writes that come close together. Go's HTTP/2 flushes nearly
// every frame, and each flush would be a TLS record and a system call.
type Batcher struct {
	net.Conn
	buffers *Buffers

	mu      sync.Mutex
	changed sync.Cond
	pending *buffer
	size    int
	closing bool
	err     error
}

// NewBatcher starts a goroutine that writes to conn until Close.
func NewBatcher(conn net.Conn, buffers *Buffers) *Batcher {
	b := &Batcher{Conn: conn, buffers: buffers}
	b.changed.L = &b.mu
	go b.send()
	return b
}

// Write queues p, and waits only while the queue is full. It returns the error of an earlier write.
func (b *Batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for written := 0; ; b.changed.Wait() {
		switch {
		case b.err != nil:
			return written, b.err
		case b.closing:
			return written, net.ErrClosed
		case b.pending == nil:
			b.pending = b.buffers.get(LargeBuffer)
		}
		n := copy(b.pending.bytes[b.size:], p[written:])
		b.size += n
		b.changed.Broadcast()
		written += n
		if written == len(p) {
			return written, nil
		}
	}
}

func (b *Batcher) send() {
	// After an error too, since there may be no further Write to report it.
	defer b.Conn.Close()
	for b.awaitBytes() {
		runtime.Gosched() // lets the streams that are ready add their frames

		b.mu.Lock()
		batch, size := b.pending, b.size
		b.pending, b.size = nil, 0
		b.changed.Broadcast()
		b.mu.Unlock()

		_, err := b.Conn.Write(batch.bytes[:size])
		b.buffers.put(batch)
		if err != nil {
			b.mu.Lock()
			b.err = err
			b.changed.Broadcast()
			b.mu.Unlock()
			return
		}
	}
}

func (b *Batcher) awaitBytes() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size == 0 && !b.closing {
		b.changed.Wait()
	}
	return b.size > 0
}

// Close has the connection closed once what is queued has gone, and does not wait for that.
func (b *Batcher) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closing = true
	b.changed.Broadcast()
	return nil
}
