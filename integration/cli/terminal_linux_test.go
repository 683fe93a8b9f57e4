package cli

import (
	"bufio"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"edge/integration/harness"
)

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (screen, tty *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	screen = os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { _ = screen.Close() })
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		tty, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tty.Close() })
	return screen, tty
}

func TestUpgradeInATerminalSaysThatEdgeRunsOn(t *testing.T) {
	t.Parallel()
	screen, tty := openTerminal(t)
	run := exec.Command(harness.Binary(t), "run", "--state-dir", harness.TempDir(t),
		"--listen", "127.0.0.1:0", "--to", harness.Addr(t), "--admin", "off")
	run.Stdin, run.Stderr = tty, tty
	run.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-run.Process.Pid, syscall.SIGKILL)
		_ = run.Wait()
	})

	_ = screen.SetReadDeadline(time.Now().Add(time.Minute))
	lines := bufio.NewScanner(screen)
	await := func(text string) {
		t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("the terminal never showed %q: %v", text, lines.Err())
	}
	await("msg=serving")
	if err := run.Process.Signal(syscall.SIGUSR2); err != nil {
		t.Fatal(err)
	}
	await("Ctrl-C no longer reaches it")
}
