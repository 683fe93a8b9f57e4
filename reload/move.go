package reload

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// moveWindow bounds the connections that are on their way at once, and so the
// descriptors that the kernel holds in transit.
const moveWindow = 64

// gatherTime is how long connections get to present themselves before a lull can be declared.
const gatherTime = 50 * time.Millisecond

var errNoTaker = errors.New("the new process takes no more connections")

// moves are the connections that await the child's verdict.
type moves struct {
	window chan struct{}
	// begun also counts those that wait for the window.
	begun atomic.Int64

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan<- error
}

func newMoves() *moves {
	return &moves{window: make(chan struct{}, moveWindow), waiting: map[uint32]chan<- error{}}
}

func (m *moves) add() (uint32, <-chan error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	verdict := make(chan error, 1)
	m.lastID++
	m.waiting[m.lastID] = verdict
	return m.lastID, verdict
}

// settle gives a move its verdict, unless it has one.
func (m *moves) settle(id uint32, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if verdict, ok := m.waiting[id]; ok {
		verdict <- err
		delete(m.waiting, id)
	}
}

// Move hands one connection, made of one or two sockets, to a child that
// serves. After nil the child has it, and the caller closes its copies. After
// an error the child never reads it. Any number of goroutines may call Move.
func (c *Child) Move(payload []byte, sockets ...syscall.Conn) error {
	c.moves.begun.Add(1)
	defer c.endMove()
	select {
	case c.moves.window <- struct{}{}:
		defer func() { <-c.moves.window }()
	case <-c.silent:
		return errNoTaker
	}
	overdue := time.AfterFunc(patience, c.giveUp)
	defer overdue.Stop()

	id, verdict := c.moves.add()
	err := withDescriptors(sockets, nil, func(fds []int) error {
		return c.channel.send(frame{kind: kindMove, id: id, payload: payload}, fds...)
	})
	if err != nil {
		c.moves.settle(id, err)
	}
	select {
	case err := <-verdict:
		return err
	case <-c.silent:
		c.moves.settle(id, errNoTaker)
		return <-verdict
	}
}

func (c *Child) endMove() {
	if c.moves.begun.Add(-1) == 0 {
		_ = c.channel.send(frame{kind: kindLull}) // the end of the channel says as much
	}
}

// giveUp ends the handover. Merely to stop waiting could leave both processes
// serving a connection. Once this end is shut for reading, the child's answer
// either has arrived or cannot be sent, and without sending it the child does
// not read.
func (c *Child) giveUp() {
	_ = c.channel.conn.CloseRead()
	_ = c.channel.conn.CloseWrite()
}
