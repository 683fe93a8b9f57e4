package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"edge/internal/traffic"
)

// tick is the step of the schedule. Go's timers wake only once a millisecond,
// which would turn a steady rate into bursts, so the loop has its own epoll.
const tick = 100 * time.Microsecond

const timerEvent = -1

type pacer struct {
	FixedRate
	epoll, timer int
	request      []byte
	start        time.Time
	conns        []pacedConn
	free         []int32
	sent         int
	latencies    []time.Duration
}

type pacedConn struct {
	fd     int
	due    time.Duration
	answer []byte
}

// Run implements [Generator].
func (f FixedRate) Run(ctx context.Context, t traffic.Target, d time.Duration) (_ Result, err error) {
	total := int(f.Rate * d.Seconds())
	p := &pacer{FixedRate: f, request: f.wire(t), latencies: make([]time.Duration, 0, total)}
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return Result{}, err
	}
	defer unix.Close(p.epoll)
	if p.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return Result{}, err
	}
	defer unix.Close(p.timer)
	defer func() {
		for _, c := range p.conns {
			unix.Close(c.fd)
		}
	}()
	for range f.Connections {
		if err := p.connect(t); err != nil {
			return Result{}, err
		}
	}

	step := unix.NsecToTimespec(tick.Nanoseconds())
	p.start = time.Now()
	if err := errors.Join(
		p.watch(p.timer, timerEvent),
		unix.TimerfdSettime(p.timer, 0, &unix.ItimerSpec{Interval: step, Value: step}, nil),
	); err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*d+timeout)
	defer cancel()
	events := make([]unix.EpollEvent, f.Connections+1)
	for len(p.latencies) < total {
		if err := errors.Join(ctx.Err(), p.receive(events), p.send(total)); err != nil {
			return Result{}, err
		}
	}
	return Result{int64(total), time.Since(p.start), p99(p.latencies)}, nil
}

// connect takes a proven connection out of Go's poller.
func (p *pacer) connect(t traffic.Target) error {
	conn, err := p.Open(t)
	if err != nil {
		return err
	}
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return err
	}
	id := int32(len(p.conns))
	p.conns = append(p.conns, pacedConn{fd: fd, answer: make([]byte, 0, len(p.Want)+4096)})
	p.free = append(p.free, id)
	return p.watch(fd, id)
}

func (p *pacer) watch(fd int, id int32) error {
	return unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: id})
}

// send sends the requests that are due, as far as connections are free.
func (p *pacer) send(total int) error {
	now := time.Since(p.start)
	for ; p.sent < total && len(p.free) > 0; p.sent++ {
		due := time.Duration(float64(p.sent)/p.Rate*float64(time.Second)).Truncate(tick) + tick
		if due > now {
			break
		}
		c := &p.conns[p.free[len(p.free)-1]]
		p.free = p.free[:len(p.free)-1]
		c.due = due
		if _, err := unix.Write(c.fd, p.request); err != nil {
			return err
		}
	}
	return nil
}

// receive waits for the next tick or answer.
func (p *pacer) receive(events []unix.EpollEvent) error {
	n, err := unix.EpollWait(p.epoll, events, -1)
	if errors.Is(err, unix.EINTR) {
		return nil
	} else if err != nil {
		return err
	}
	for _, event := range events[:n] {
		if event.Fd == timerEvent {
			var expirations [8]byte
			_, err = unix.Read(p.timer, expirations[:])
		} else {
			err = p.read(event.Fd)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pacer) read(id int32) error {
	c := &p.conns[id]
	n, err := unix.Read(c.fd, c.answer[len(c.answer):cap(c.answer)])
	if n <= 0 {
		return errors.Join(errors.New("a connection ended"), err)
	}
	c.answer = c.answer[:len(c.answer)+n]
	head, body, complete := bytes.Cut(c.answer, []byte("\r\n\r\n"))
	if complete && !bytes.HasPrefix(head, []byte("HTTP/1.1 200")) {
		return fmt.Errorf("wrong answer: %.100q", head)
	}
	if complete && len(body) >= len(p.Want) {
		p.latencies = append(p.latencies, time.Since(p.start)-c.due)
		c.answer = c.answer[:0]
		p.free = append(p.free, id)
	}
	return nil
}
