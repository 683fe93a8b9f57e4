package sock

import (
	"errors"
	"time"
)

// Pipe is never lent on a system without splice.
type Pipe struct{}

type pipePool struct{}

// Pipe returns nil, so that the caller copies.
func (*Stream) Pipe() *Pipe { return nil }

// Release has nothing to give back.
func (*Pipe) Release() {}

// Fill is not supported.
func (*Pipe) Fill(*Stream, int64, time.Duration, time.Duration) (int, error) {
	return 0, errors.ErrUnsupported
}

// Flush is not supported.
func (*Pipe) Flush(*Stream) error { return errors.ErrUnsupported }

// Unload has nothing to give.
func (*Pipe) Unload(*Stream) int { return 0 }
