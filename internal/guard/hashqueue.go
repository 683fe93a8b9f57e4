package guard

import (
	"hash/maphash"
	"net/netip"
	"runtime"
	"time"
)

const (
	laneCount = 128
	// maxHashWait is how long a request waits for its turn.
	maxHashWait = 5 * time.Second
	// restFactor makes a worker idle for three times as long as a wrong
	// password took, so that guesses get a quarter of its time at most.
	restFactor = 3
)

// hashQueue rations password hashing. A request passes three turnstiles, each
// first come, first served: one for its client and name, one for its client,
// and the workers. However much one client sends, it has one place in the line
// for the workers; however often it tries one name, that has one place in the
// client's line. Lanes do not depend on whether a name exists.
type hashQueue struct {
	seed     maphash.Seed
	byLogin  [laneCount]turnstile
	byClient [laneCount]turnstile
	workers  turnstile
}

type login struct {
	client [16]byte
	name   string
}

func newHashQueue() *hashQueue {
	q := &hashQueue{seed: maphash.MakeSeed(), workers: make(turnstile, max(runtime.GOMAXPROCS(0)/2, 1))}
	for i := range laneCount {
		q.byLogin[i], q.byClient[i] = make(turnstile, 1), make(turnstile, 1)
	}
	return q
}

// run calls matches when it is the caller's turn. It returns nil, ErrDenied or ErrBusy.
func (q *hashQueue) run(client netip.Addr, name string, matches func() bool) error {
	deadline := time.NewTimer(maxHashWait)
	defer deadline.Stop()

	key := clientKey(client)
	loginLane := q.byLogin[maphash.Comparable(q.seed, login{key, name})%laneCount]
	if !loginLane.enter(deadline) {
		return ErrBusy
	}
	defer loginLane.leave()
	clientLane := q.byClient[maphash.Comparable(q.seed, key)%laneCount]
	if !clientLane.enter(deadline) {
		return ErrBusy
	}
	defer clientLane.leave()
	if !q.workers.enter(deadline) {
		return ErrBusy
	}

	start := time.Now()
	if !matches() {
		time.AfterFunc(restFactor*time.Since(start), q.workers.leave)
		return ErrDenied
	}
	q.workers.leave()
	return nil
}

type turnstile chan struct{}

func (t turnstile) enter(deadline *time.Timer) bool {
	select {
	case t <- struct{}{}:
		return true
	case <-deadline.C:
		return false
	}
}

func (t turnstile) leave() { <-t }
