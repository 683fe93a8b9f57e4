package client

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// upload gives each attempt at a request its body. A transport closes the body
// even if it could not connect, which would rule out a retry.
type upload struct {
	req  *http.Request
	sent bool  // some attempt has been made
	loan *loan // the last attempt's, if the body cannot be had again
}

func (u *upload) empty() bool { return u.req.Body == nil || u.req.Body == http.NoBody }

// next returns the request for another attempt.
func (u *upload) next() (*http.Request, error) {
	first := !u.sent
	u.sent = true
	if u.empty() || first && u.req.GetBody != nil {
		return u.req, nil
	}
	attempt := *u.req
	if u.req.GetBody == nil {
		u.loan = &loan{body: u.req.Body}
		attempt.Body = u.loan
		return &attempt, nil
	}
	var err error
	attempt.Body, err = u.req.GetBody()
	return &attempt, err
}

// repeatable reports whether the whole body can be sent again. If so, the last
// attempt reads no more of it.
func (u *upload) repeatable() bool { return u.loan == nil || u.loan.recall() }

// failed reports whether the body itself returned an error.
func (u *upload) failed() bool { return u.loan != nil && u.loan.failed.Load() }

// keep leaves the body to the attempt that was answered, which may not have
// read it: a server can refuse an upload, or answer before it begins.
func (u *upload) keep() {
	if u.loan != nil && !u.loan.become(reading) {
		u.req.Body.Close()
	}
}

// discard closes the body, unless a transport does.
func (u *upload) discard() {
	if !u.empty() && (!u.sent || u.loan != nil && u.loan.recall()) {
		u.req.Body.Close()
	}
}

var errRecalled = errors.New("the request's body has gone to another attempt")

// loan is a body that can be taken back until its first read.
type loan struct {
	body   io.ReadCloser
	state  atomic.Int32
	failed atomic.Bool
}

const (
	unread = iota
	reading
	recalled
)

// become moves an unread loan to state, and reports whether it is in that state.
func (l *loan) become(state int32) bool {
	return l.state.CompareAndSwap(unread, state) || l.state.Load() == state
}

func (l *loan) recall() bool { return l.become(recalled) }

func (l *loan) Read(p []byte) (int, error) {
	if !l.become(reading) {
		return 0, errRecalled
	}
	n, err := l.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		l.failed.Store(true)
	}
	return n, err
}

func (l *loan) Close() error {
	if l.recall() {
		return nil
	}
	return l.body.Close()
}
