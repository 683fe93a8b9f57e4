package sock

import "time"

// Shuttle takes no rides on this system.
type Shuttle struct{}

// Ride never begins on this system.
type Ride struct{}

// Board returns nil.
func (*Shuttle) Board(_, _ *Stream, _ func(from *Stream, n int, now time.Duration)) *Ride { return nil }

// Wait returns at once.
func (*Ride) Wait(time.Duration) {}
