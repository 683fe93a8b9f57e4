package cli

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"edge/integration/harness"
)

// demo is a running "edge demo".
type demo struct {
	*background
	edge *harness.Edge
	// temp is its TMPDIR, and stateDir is what it made there.
	temp, stateDir string
	url            string
}

func startDemo(t *testing.T) *demo {
	t.Helper()
	// The space has to be quoted in all that the demo prints.
	d := &demo{temp: filepath.Join(harness.TempDir(t), "a b")}
	if err := os.Mkdir(d.temp, 0o700); err != nil {
		t.Fatal(err)
	}
	d.edge = harness.New(t, "", harness.WithEnv("TMPDIR="+d.temp))
	d.background = startCommand(t, d.edge, "demo")
	t.Cleanup(func() {
		if d.stateDir != "" {
			d.edge.Run("stop", "--force", "--state-dir", d.stateDir)
		}
	})
	d.waitFor("Ctrl-C ends")
	d.stateDir = d.find(`--state-dir '(.*)' status`)
	d.url = d.find(`curl (\S+)`)
	return d
}

func (d *demo) find(pattern string) string {
	d.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(d.String())
	if match == nil {
		d.t.Fatalf("the demo printed nothing like %q", pattern)
	}
	return match[1]
}

func (d *demo) processes() (pids []int) {
	d.t.Helper()
	var status struct{ Processes []struct{ PID int } }
	if err := json.Unmarshal([]byte(d.edge.MustRun("status", "--json", "--state-dir", d.stateDir)), &status); err != nil {
		d.t.Fatal(err)
	}
	for _, p := range status.Processes {
		pids = append(pids, p.PID)
	}
	return pids
}

func shell(t *testing.T, line string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", line)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

func TestDemoWorksAsPrintedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	d := startDemo(t)
	var said strings.Builder
	for _, match := range regexp.MustCompile(`(?m)^  (.*)$`).FindAllStringSubmatch(d.String(), -1) {
		switch line := match[1]; strings.Fields(line)[0] {
		case "curl":
			said.WriteString(harness.Get(t, strings.Fields(line)[1]).Text)
		case "(sleep":
			old := d.processes()[0]
			shell(t, d.find(`(kill -USR2 \d+)`))
			harness.Eventually(t, "a new process", func() bool { return d.processes()[0] != old })
		default:
			said.WriteString(shell(t, line))
		}
	}
	expectText(t, said.String(), `^hello from \w+, which got GET /$`, `got GET /users$`, "3 of 3 endpoints", "^edge answers 403", "no longer drained")
	expectStatus(t, d.find(`status page, (\S+),`), http.StatusOK)

	file := d.find(`Edit (.*), and`)
	config, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(strings.Replace(string(config), "10.0.0.0/8", "127.0.0.1", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the edit to apply", func() bool { return harness.Get(t, d.url+"admin").StatusCode == http.StatusOK })

	// A second demo finds the usual ports taken.
	second := startDemo(t)
	if second.url == d.url {
		t.Errorf("both demos claim %s", d.url)
	}
	expectStatus(t, second.url, http.StatusOK)
	second.expectCleanEnd(func() { second.edge.MustRun("stop", "--state-dir", second.stateDir) })
	if runtime.GOOS == "linux" {
		expectEdgeToEndWithAKilledDemo(t)
	}
	d.expectCleanEnd(func() { d.signal(os.Interrupt) })
}

func (d *demo) expectCleanEnd(end func()) {
	d.t.Helper()
	pids := d.processes()
	end()
	d.expectExit(0)
	for _, pid := range pids {
		if harness.Alive(pid) {
			d.t.Errorf("process %d outlived the demo", pid)
		}
	}
	if left, err := os.ReadDir(d.temp); err != nil || len(left) > 0 {
		d.t.Errorf("left behind: %v, %v", left, err)
	}
}

func expectEdgeToEndWithAKilledDemo(t *testing.T) {
	t.Helper()
	d := startDemo(t)
	pids := d.processes()
	d.signal(os.Kill)
	for _, pid := range pids {
		harness.Eventually(t, "the killed demo's edge to end", func() bool { return !harness.Alive(pid) })
	}
}
