// Discovery times how soon a change in Consul reaches edge's clients, and what
// an idle edge costs, in fleets of several sizes. It needs consul on PATH.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type options struct {
	edge   string
	sizes  []int
	trials int
	idle   time.Duration
}

func main() {
	o := options{sizes: []int{1, 1000, 5000}}
	flag.StringVar(&o.edge, "edge", "", "the `binary` to measure (default: build ./cmd/edge)")
	flag.IntVar(&o.trials, "trials", 15, "changes of each kind")
	flag.DurationVar(&o.idle, "idle", 65*time.Second, "how long to watch an idle edge; under a minute misses its periodic queries")
	flag.Func("services", "fleet `sizes`, with commas (default 1,1000,5000)", func(text string) error {
		o.sizes = nil
		for field := range strings.SplitSeq(text, ",") {
			size, err := strconv.Atoi(field)
			if err != nil || size < 1 {
				return fmt.Errorf("%q is not a number of services", field)
			}
			o.sizes = append(o.sizes, size)
		}
		return nil
	})
	flag.Parse()
	if o.trials < 1 || o.idle <= 0 {
		fmt.Fprintln(os.Stderr, "discovery: -trials and -idle must be positive")
		os.Exit(2)
	}
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "discovery:", err)
		os.Exit(1)
	}
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.edge == "" {
		dir, err := os.MkdirTemp("", "edge-discovery")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		o.edge = filepath.Join(dir, "edge")
		if output, err := exec.CommandContext(ctx, "go", "build", "-o", o.edge, "edge/cmd/edge").CombinedOutput(); err != nil {
			return fmt.Errorf("building edge: %w\n%s", err, output)
		}
	}
	if o.edge, err = filepath.Abs(o.edge); err != nil {
		return err
	}

	fmt.Printf("Milliseconds from the call to Consul, as median (worst) of %d: until the first request / until the last.\n\n", o.trials)
	header := []string{"Services", "Start to ready"}
	for _, c := range changes() {
		header = append(header, c.name)
	}
	header = append(header, "Idle CPU, edge", "Idle CPU, Consul", "Memory")
	printRow(header)
	printRow(slices.Repeat([]string{"---"}, len(header)))
	for _, size := range o.sizes {
		row, err := measure(ctx, o, size)
		if err != nil {
			return fmt.Errorf("with %d services: %w", size, err)
		}
		printRow(row)
	}
	return nil
}

func measure(ctx context.Context, o options, size int) ([]string, error) {
	f := &fleet{ctx: ctx}
	defer f.close()
	toReady, err := f.start(o.edge, size)
	if err != nil {
		return nil, err
	}
	row := []string{strconv.Itoa(size), fmt.Sprintf("%d ms", toReady.Milliseconds())}
	for _, c := range changes() {
		var joins, leaves []time.Duration
		for trial := range o.trials {
			join, leave, err := f.time(c, trial)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			joins, leaves = append(joins, join), append(leaves, leave)
		}
		row = append(row, summary(joins)+" / "+summary(leaves))
	}
	costs, err := f.idle(o.idle)
	return append(row, costs...), err
}

func summary(times []time.Duration) string {
	slices.Sort(times)
	return fmt.Sprintf("%.1f (%.0f)", 1000*times[len(times)/2].Seconds(), 1000*times[len(times)-1].Seconds())
}

func printRow(cells []string) { fmt.Println("|", strings.Join(cells, " | "), "|") }
