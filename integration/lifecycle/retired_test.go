package lifecycle_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"edge/integration/harness"
)

// withTwoRetired returns an edge whose first two generations each have a request in flight.
func withTwoRetired(t *testing.T, more []string, options ...harness.Option) (*harness.Edge, *holdingBackend, []*harness.Conn) {
	t.Helper()
	backend := newHoldingBackend(t)
	e := harness.Start(t, config(backend.Addr, more...), options...)
	var conns []*harness.Conn
	for range 2 {
		conns = append(conns, backend.hold(e))
		e.Upgrade()
	}
	return e, backend, conns
}

func TestStopReachesRetiredProcessesAndWaitsForThem(t *testing.T) {
	t.Parallel()
	e, backend, conns := withTwoRetired(t, nil)
	awaitPhases(t, e, "serving retired retired")
	stop := background(t, e, "stop")
	awaitPhases(t, e, "draining draining draining")
	backend.finish(conns...)
	if result := stop(); result.Code != 0 {
		t.Errorf("edge stop: %+v", result)
	}
	e.WaitGone()
}

func TestForcedStopCountsWhatRetiredProcessesCut(t *testing.T) {
	t.Parallel()
	e, _, conns := withTwoRetired(t, nil)
	wantFailure(t, e.Run("stop", "--force"), "cut 2 connections")
	wantCut(t, conns[0])
	e.WaitGone()
}

func TestEndpointDrainWaitsForRetiredProcesses(t *testing.T) {
	t.Parallel()
	e, backend, conns := withTwoRetired(t, nil)
	wantFailure(t, e.Run("endpoint", "drain", "web", backend.Addr, "--timeout", "500ms"))
	drain := background(t, e, "endpoint", "drain", "web", backend.Addr)
	backend.finish(conns...)
	if result := drain(); result.Code != 0 {
		t.Errorf("edge endpoint drain: %+v", result)
	}
	e.MustRun("endpoint", "resume", "web", backend.Addr)
	wantBackend(t, e, "holding")
}

func TestOldestRetiredProcessIsStoppedAtTheCap(t *testing.T) {
	t.Parallel()
	e, backend, conns := withTwoRetired(t, []string{"upgrade: {max_retired: 1}"})
	if oldest := awaitPhases(t, e, "serving retired draining").Processes[2]; oldest.PID != e.LaunchedPID() {
		t.Errorf("process %d is stopping, not the oldest", oldest.PID)
	}
	backend.finish(conns...)
	wantExit(t, e, 0)
	awaitPhases(t, e, "serving")
}

func TestDrainTimeoutEndsARetiredProcess(t *testing.T) {
	t.Parallel()
	e, _, conns := withTwoRetired(t, []string{"upgrade: {drain_timeout: 100ms}"})
	wantCut(t, conns[0])
	wantExit(t, e, 1)
	awaitProcesses(t, e, 1)
	wantBackend(t, e, "holding")
}

func TestRetiredProcessesOutliveACrashAndAreFoundAgain(t *testing.T) {
	t.Parallel()
	e, backend, conns := withTwoRetired(t, nil)
	must(t, syscall.Kill(e.LaunchedPID(), syscall.SIGKILL))
	e.Signal(syscall.SIGKILL)
	awaitProcesses(t, e, 1)
	awaitRefused(t, e.Addr("HTTP"))

	e.Launch()
	e.WaitReady()
	awaitPhases(t, e, "serving retired")
	backend.finish(conns[1])
	conns[1].Close()
	awaitPhases(t, e, "serving")
}

func TestReopeningLogsReachesRetiredProcesses(t *testing.T) {
	t.Parallel()
	backend := newHoldingBackend(t)
	e := harness.Start(t, config(backend.Addr, "access_log: {to: access.log}"))
	conn := backend.hold(e)
	e.Upgrade()
	path := filepath.Join(e.Dir, "access.log")
	must(t, os.Rename(path, path+".1"))
	e.Signal(syscall.SIGUSR1)
	e.WaitLogCount("reopened", 2)
	backend.finish(conn)
	wantExit(t, e, 0)
	if text, err := os.ReadFile(path); !strings.Contains(string(text), "/hold") {
		t.Errorf("the new log has %q, %v", text, err)
	}
}
