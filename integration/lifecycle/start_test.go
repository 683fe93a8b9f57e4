package lifecycle_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"edge/integration/harness"
)

func TestSignalsJustAfterStartDoNotKill(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {"--keep-pid"}} {
		e := harness.New(t, config(harness.Echo(t, "a").Addr), harness.WithArgs(args...))
		e.Launch()
		harness.Eventually(t, "the pid file", func() bool {
			_, err := os.Stat(filepath.Join(e.StateDir, "edge.pid"))
			return err == nil
		})
		for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2} {
			must(t, syscall.Kill(e.LaunchedPID(), signal))
		}
		e.WaitLog("the new process is serving")
		e.WaitLog("reloaded")
		wantBackend(t, e, "a")
	}
}

func TestStateDirectoryHasOneEdgeAcrossUpgrades(t *testing.T) {
	t.Parallel()
	e := harness.Start(t, config(harness.Echo(t, "a").Addr))
	e.Upgrade()
	wantExit(t, e, 0)
	wantFailure(t, e.Run("run"), fmt.Sprintf("process %d", e.PID()), e.StateDir)
	wantBackend(t, e, "a")
	if info, err := os.Stat(e.StateDir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the state directory is %v, %v", info, err)
	}

	e.Kill()
	e.Launch()
	e.WaitReady()
	e.MustRun("stop")
	if _, err := os.Stat(filepath.Join(e.StateDir, "edge.pid")); err == nil {
		t.Error("the pid file outlived a stop")
	}
}

func TestTakenAdminAddressIsAnErrorOnlyIfItWasAskedFor(t *testing.T) {
	t.Parallel()
	const defaultAdmin = "127.0.0.1:9901"
	taken, err := net.Listen("tcp", defaultAdmin)
	if err != nil {
		harness.Skip(t, "this test needs to hold the default admin address: %v", err)
	}
	defer taken.Close()
	backend := harness.Echo(t, "a")

	asked := harness.New(t, config(backend.Addr, fmt.Sprintf("admin: {listen: %q}", defaultAdmin)))
	wantFailure(t, asked.Run("run"), "edge.yaml:4:", "address already in use")

	e := harness.New(t, "", harness.WithCommand("run", "--listen", "${HTTP}", "--to", backend.Addr))
	e.Launch()
	e.WaitLog("msg=serving")
	wantText(t, e.WaitLog("level=WARN"), defaultAdmin, "--admin")
	wantBackend(t, e, "a")
}

func TestStartThatFailsLeavesNoPIDFileOrSocket(t *testing.T) {
	t.Parallel()
	backend, path := harness.Echo(t, "a"), filepath.Join(harness.TempDir(t), "s")
	e := harness.New(t, configOn(fmt.Sprintf(`[{address: "unix:%s"}, {address: %q}]`, path, harness.Echo(t, "occupant").Addr), backend.Addr))
	wantFailure(t, e.Run("run"), "edge.yaml:1:", "address already in use")
	for _, left := range []string{path, filepath.Join(e.StateDir, "edge.pid"), filepath.Join(e.StateDir, "control.sock")} {
		if _, err := os.Stat(left); err == nil {
			t.Errorf("%s was left behind", left)
		}
	}
}
