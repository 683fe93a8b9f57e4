package lifecycle_test

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"edge/integration/harness"
)

// freeze returns once the process has stopped.
func freeze(t *testing.T, pid int) {
	t.Helper()
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	harness.Eventually(t, "the process to freeze", func() bool {
		state, err := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
		must(t, err)
		return strings.Contains(string(state), "T")
	})
}

func thaw(t *testing.T, pid int) {
	t.Helper()
	must(t, syscall.Kill(pid, syscall.SIGCONT))
}

// silentConsul is config that keeps a new process from ever being ready. Each of its questions is announced.
func silentConsul(t *testing.T) (yaml string, asked <-chan struct{}) {
	questions := make(chan struct{}, 100)
	addr := harness.Script(t, func(c *harness.Conn) {
		questions <- struct{}{}
		c.ReadAll()
	})
	return fmt.Sprintf("consul: {address: %q, tags: true}", addr), questions
}

func TestParentServesOnAfterAChildThatFails(t *testing.T) {
	t.Parallel()
	r, backend := newRelease(t), harness.Echo(t, "a")
	good := config(backend.Addr)
	e := harness.Start(t, good, r.option())
	parent := e.PID()
	load := lightLoad(t, e.Addr("HTTP"))

	for reason, sabotage := range map[string]func(){
		`edge.yaml:4:1: unknown key "route"`: func() { e.SetConfig(good[:len(good)-1] + "route: []") },
		"no such file":                       func() { r.pointAt("/no/such/binary") },
		"exit status 7":                      func() { r.script("exit 7") },
		"segmentation fault":                 func() { r.script("ulimit -c 0; kill -SEGV $$") },
		"address already in use": func() {
			e.SetConfig(configOn(fmt.Sprintf(`[{address: "${HTTP}"}, {address: "${ADDR_new}"}, {address: %q}]`, harness.Echo(t, "occupant").Addr), backend.Addr))
		},
		"not ready within 200ms": func() {
			e.SetConfig(config(backend.Addr, "upgrade: {start_timeout: 200ms}"))
			e.Reload()
			r.gate()
		},
	} {
		sabotage()
		wantFailure(t, e.Run("upgrade"), fmt.Sprintf("upgrade failed, process %d is still serving", parent), reason)
		wantText(t, status(e).Events[0].Error, reason)
		if pids := e.Processes(); len(pids) != 1 || e.PID() != parent {
			t.Fatalf("after %q the processes are %v, and edge.pid names %d", reason, pids, e.PID())
		}
		r.restore()
		e.SetConfig(good)
		e.Reload()
		load.Progress()
	}
	for _, child := range childStarted.FindAllStringSubmatch(e.Log(), -1) {
		pid, _ := strconv.Atoi(child[1])
		awaitReaped(t, pid)
	}
	awaitRefused(t, e.Addr("ADDR_new"))
	e.Upgrade()
	load.Progress()
	load.Finish()
}

func TestChildKilledAtEachStepBeforeCommitLosesNothing(t *testing.T) {
	t.Parallel()
	type scene struct {
		*harness.Edge
		t       *testing.T
		release *release
		config  string
	}
	// ready returns a child that has said so to a parent that is frozen.
	ready := func(s scene) int {
		open := s.release.gate()
		child := beginUpgrade(s.t, s.Edge)
		freeze(s.t, s.LaunchedPID())
		open()
		s.WaitLog("ready to take over")
		return child
	}
	for step, reach := range map[string]func(scene) (child int){
		"before it has read its state": func(s scene) int {
			s.release.gate()
			return beginUpgrade(s.t, s.Edge)
		},
		"with its listeners bound, waiting for endpoints": func(s scene) int {
			consul, asked := silentConsul(s.t)
			s.SetConfig(s.config + consul)
			child := beginUpgrade(s.t, s.Edge)
			<-asked
			return child
		},
		"ready, before the parent has heard": ready,
		"told to commit, before it has heard": func(s scene) int {
			child := ready(s)
			freeze(s.t, child)
			thaw(s.t, s.LaunchedPID())
			s.WaitLog("committing")
			return child
		},
	} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			s := scene{t: t, release: newRelease(t), config: config(harness.Echo(t, "a").Addr, "log: {level: debug}")}
			s.Edge = harness.Start(t, s.config, s.release.option())
			load := lightLoad(t, s.Addr("HTTP"))

			child := reach(s)
			must(t, syscall.Kill(child, syscall.SIGKILL))
			thaw(t, s.LaunchedPID())
			wantText(t, s.WaitLog("upgrade failed"), "killed")
			awaitReaped(t, child)
			if s.PID() != s.LaunchedPID() {
				t.Errorf("edge.pid names %d, not the parent", s.PID())
			}
			load.Progress()

			s.release.restore()
			s.SetConfig(s.config)
			s.Upgrade()
			load.Progress()
			load.Finish()
			wantExit(t, s.Edge, 0)
		})
	}
}

func TestStartingChildCountsDownAndCanBeAborted(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	e := harness.Start(t, config(harness.Echo(t, "a").Addr), r.option())
	wantFailure(t, e.Run("upgrade", "--abort"), "no upgrade")

	r.gate()
	var upgrade func() harness.Result
	child := awaitChild(t, e, func() { upgrade = background(t, e, "upgrade") })
	wantText(t, e.WaitLog("still starting"), "s until timeout")
	wantText(t, e.MustRun("status"), strconv.Itoa(child), "starting", "until timeout")
	wantFailure(t, e.Run("reload"), "upgrade is under way")
	wantFailure(t, e.Run("upgrade"), "upgrade is under way")

	e.MustRun("upgrade", "--abort")
	wantFailure(t, upgrade(), "aborted")
	awaitReaped(t, child)
	wantBackend(t, e, "a")
}

func TestPauseSuspendsTheStartTimeout(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	e := harness.Start(t, config(harness.Echo(t, "a").Addr, "upgrade: {start_timeout: 1ms}"), r.option())
	e.MustRun("pause")
	r.gate()
	beginUpgrade(t, e)
	e.MustRun("status") // which takes longer than the timeout
	if s := status(e); s.phases() != "serving starting" || !s.Processes[1].Deadline.Equal(time.Time{}) {
		t.Errorf("the processes are %+v", s.Processes)
	}
	e.MustRun("resume")
	e.WaitLog("not ready within 1ms")
}

func TestStopTakesAStartingChildWithIt(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	e := harness.Start(t, config(harness.Echo(t, "a").Addr, "upgrade: {start_timeout: 1h}"), r.option())
	r.gate()
	beginUpgrade(t, e)
	e.Stop()
	wantExit(t, e, 0)
}

func TestAbortedChildBehindAWrapperDoesNotTakeOver(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	e := harness.Start(t, config(harness.Echo(t, "a").Addr), r.option())
	r.script(fmt.Sprintf(`(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec %s "$@") & exit 0`, harness.Binary(t)))
	wantFailure(t, e.Run("upgrade"), "still serving")
	awaitProcesses(t, e, 1)
	if e.PID() != e.LaunchedPID() {
		t.Errorf("edge.pid names %d, not the parent", e.PID())
	}
}

func TestStartingChildOutlivesADeadParent(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	e := harness.Start(t, config(harness.Echo(t, "a").Addr), r.option())
	open := r.gate()
	child := beginUpgrade(t, e)
	e.Signal(syscall.SIGKILL)
	e.Wait()

	queued := harness.Dial(t, e.Addr("HTTP"))
	queued.Send(post)
	open()
	wantOK(t, queued.Response("POST"))
	if e.PID() != child {
		t.Errorf("edge.pid names %d, want %d", e.PID(), child)
	}
	e.Upgrade()
}
