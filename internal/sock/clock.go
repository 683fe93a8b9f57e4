package sock

import "time"

var processStart = time.Now()

// Uptime is the monotonic time since the process started. It costs half as
// much as time.Now, and fits in an atomic integer.
func Uptime() time.Duration { return time.Since(processStart) }

// UptimeAt converts a reading of time.Now.
func UptimeAt(t time.Time) time.Duration { return t.Sub(processStart) }
