package load

// FixedRate is plain HTTP/1.1 on a schedule that does not wait for answers.
// Latency counts from when a request was due, so a stall shows in every
// request that it holds up. Answers must have a Content-Length.
type FixedRate struct {
	Request
	Connections int
	Rate        float64 // a second
}
