package conf

import (
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// watched is a directory with a watcher on one file in it.
type watched struct {
	*testing.T
	dir     string
	changes chan string
}

func newWatched(t *testing.T) *watched {
	t.Parallel()
	return &watched{t, t.TempDir(), make(chan string, 16)}
}

func (w *watched) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *watched) path(name string) string { return filepath.Join(w.dir, name) }

func (w *watched) write(name, content string) {
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o700))
	w.must(os.WriteFile(w.path(name), []byte(content), 0o600))
}

func (w *watched) replace(name, content string) {
	w.write(name+".new", content)
	w.must(os.Rename(w.path(name+".new"), w.path(name)))
}

func (w *watched) link(name, target string) {
	w.must(os.Symlink(target, w.path(name+".new")))
	w.must(os.Rename(w.path(name+".new"), w.path(name)))
}

// start watches name, which holds "1", as if it had been loaded with other content, and waits for
// the first look, so that what follows can only be found through events.
func (w *watched) start(name string) {
	watcher, err := NewWatcher(w.path(name), sha256.Sum256([]byte("as loaded")))
	w.must(err)
	ctx, cancel := context.WithCancel(w.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		watcher.Run(ctx, func() {
			data, _ := os.ReadFile(w.path(name))
			w.changes <- string(data)
		})
	}()
	w.Cleanup(func() { cancel(); <-done })
	w.expect("1")
}

func (w *watched) expect(want string) {
	w.Helper()
	select {
	case got := <-w.changes:
		if got != want {
			w.Fatalf("the watcher reported %q, want %q", got, want)
		}
	case <-time.After(30 * time.Second):
		w.Fatalf("the watcher never reported %q", want)
	}
}

func (w *watched) expectNothing() {
	w.Helper()
	select {
	case got := <-w.changes:
		w.Fatalf("the watcher reported %q", got)
	case <-time.After(quietAfterWrite * 3 / 2):
	}
}

func TestWatchSurvivesEditorsThatRename(t *testing.T) {
	w := newWatched(t)
	w.write("edge.yaml", "1")
	w.start("edge.yaml")
	w.replace("edge.yaml", "2")
	w.expect("2")
	w.must(os.Rename(w.path("edge.yaml"), w.path("edge.yaml~")))
	w.write("edge.yaml", "3")
	w.expect("3")
}

func TestWatchFollowsKubernetesSymlinkSwap(t *testing.T) {
	w := newWatched(t)
	w.write("..v1/edge.yaml", "1")
	w.link("..data", "..v1")
	w.link("edge.yaml", "..data/edge.yaml")
	w.start("edge.yaml")
	for _, swap := range [][2]string{{"1", "2"}, {"2", "3"}} {
		w.write("..v"+swap[1]+"/edge.yaml", swap[1])
		w.link("..data", "..v"+swap[1])
		w.must(os.RemoveAll(w.path("..v" + swap[0])))
		w.expect(swap[1])
	}
}

func TestWatchFollowsALinkedDirectory(t *testing.T) {
	w := newWatched(t)
	w.write("releases/1/edge.yaml", "1")
	w.write("releases/2/edge.yaml", "2")
	w.link("current", w.path("releases/1"))
	w.start("current/edge.yaml")
	w.link("current", "releases/2")
	w.expect("2")
	w.replace("releases/2/edge.yaml", "3")
	w.expect("3")
}

func TestWatchSurvivesItsDirectoryBeingReplaced(t *testing.T) {
	w := newWatched(t)
	w.write("etc/edge.yaml", "1")
	w.start("etc/edge.yaml")
	w.must(os.RemoveAll(w.path("etc")))
	w.expectNothing()
	w.write("etc/edge.yaml", "2")
	w.expect("2")
	w.write("next/edge.yaml", "3")
	w.must(os.Rename(w.path("etc"), w.path("old")))
	w.must(os.Rename(w.path("next"), w.path("etc")))
	w.expect("3")
	w.replace("etc/edge.yaml", "4")
	w.expect("4")
}

func TestWatchIgnoresEmptyAndUnchangedContent(t *testing.T) {
	w := newWatched(t)
	w.write("edge.yaml", "1")
	w.start("edge.yaml")
	w.write("edge.yaml", "\n")
	w.expectNothing()
	w.replace("edge.yaml", "1")
	w.expectNothing()
	w.replace("edge.yaml", "2")
	w.expect("2")
}

func TestWatchWaitsForASlowWriter(t *testing.T) {
	w := newWatched(t)
	w.write("edge.yaml", "1")
	w.start("edge.yaml")
	f, err := os.Create(w.path("edge.yaml"))
	w.must(err)
	defer f.Close()
	// Each part leaves valid YAML, and together they outlast the quiet period.
	whole := ""
	for _, part := range []string{"a: 1\n", "b: 2\n", "c: 3\n", "d: 4\n", "e: 5\n", "f: 6\n", "g: 7\n"} {
		_, err := f.WriteString(part)
		w.must(err)
		whole += part
		time.Sleep(quietAfterWrite / 5)
	}
	w.expect(whole)
}

func TestWatchIsNotHeldUpByABusyNeighbour(t *testing.T) {
	w := newWatched(t)
	w.write("edge.yaml", "1")
	w.start("edge.yaml")
	w.replace("edge.yaml", "2")
	for deadline := time.Now().Add(30 * time.Second); len(w.changes) == 0; time.Sleep(quietAfterRename / 10) {
		if w.write("access.log", "a line"); time.Now().After(deadline) {
			t.Fatal("the change went unreported while another file was being written")
		}
	}
	w.expect("2")
}
