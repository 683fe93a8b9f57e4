package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"edge/bench/internal/subject"
)

// table is a heading line and then the others, which may be shorter.
type table [][]string

func (t table) print(title string) {
	fmt.Printf("\n### %s\n\n", title)
	width := len(t[0])
	rule := append([]string{"---"}, slices.Repeat([]string{"--:"}, width-1)...)
	for _, line := range slices.Insert(t, 1, rule) {
		fmt.Printf("| %s |%s\n", strings.Join(line, " | "), strings.Repeat(" |", width-len(line)))
	}
}

const gap = "–"

func number(value float64, decimals int) string {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return gap
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// spread is the median, and the range that holds the middle half of the values.
func spread(values []float64) string {
	if math.IsNaN(median(values)) {
		return gap
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(values), quantile(values, 0.25), quantile(values, 0.75))
}

func count(value float64) string {
	if math.IsNaN(value) {
		return gap
	}
	return humanize.Comma(int64(math.Round(value)))
}

// cell shows a figure, unless there was an error in its place.
func cell(figure string, err error) string {
	switch {
	case errors.Is(err, subject.ErrUnsupported):
		return err.Error()
	case err != nil:
		return "FAILED"
	}
	return figure
}

func printContest(title string, entrants []*entrant, base *entrant) {
	t := table{{"", "Requests/s", "Ratio", "CPU, µs", "Ratio", "p99, ms", "Ratio", "Memory, MiB", "Core in use"}}
	for _, e := range entrants {
		if e.err != nil {
			t = append(t, []string{e.label, cell("", e.err)})
			continue
		}
		rate, cost, p99 := median(e.rates), median(e.costs), median(e.p99s)
		t = append(t, []string{
			e.label,
			count(rate), spread(ratios(e.rates, base.rates)),
			number(cost*1e6, 1), spread(ratios(e.costs, base.costs)),
			number(p99*1e3, 2), number(median(ratios(e.p99s, base.p99s)), 2),
			number(slices.Max(e.memory)/(1<<20), 0), number(rate*cost*100, 0) + "%",
		})
	}
	t.print(title)
}

// verdict is a throughput row's line in the summary.
type verdict struct {
	title    string
	byCPU    bool
	entrants []*entrant
}

// lead is how many times as fast edge was as peer in each round, by the clock or by CPU.
func (v verdict) lead(peer *entrant) []float64 {
	switch edge := find(v.entrants, subject.Edge); {
	case edge.err != nil || peer.err != nil:
		return nil
	case v.byCPU:
		return ratios(peer.costs, edge.costs)
	default:
		return ratios(edge.rates, peer.rates)
	}
}

// against compares edge with the fastest of a family.
func (v verdict) against(family subject.Family) string {
	least, text := math.Inf(1), gap
	for _, e := range v.entrants {
		if lead := v.lead(e); e.subject.Family == family && median(lead) < least {
			least, text = median(lead), spread(lead)+" "+e.label
		}
	}
	return text
}

func (b *bench) printSummary() {
	if len(b.summary) == 0 {
		return
	}
	t := table{{"Load", "By", "Requests/s", "CPU, µs", "nginx", "Faster C peer", "Faster Go peer"}}
	for _, v := range b.summary {
		edge, by := find(v.entrants, subject.Edge), "rate"
		if v.byCPU {
			by = "CPU"
		}
		t = append(t, []string{
			v.title, by, cell(count(median(edge.rates)), edge.err), cell(number(median(edge.costs)*1e6, 1), edge.err),
			number(median(v.lead(find(v.entrants, subject.Nginx))), 2), v.against(subject.C), v.against(subject.Go),
		})
	}
	t.print("edge against its peers: above 1, edge is faster")
}

// printSetting also finds a missing program before anything is measured.
func (b *bench) printSetting() error {
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return fmt.Errorf("the benchmark needs Linux: %w", err)
	}
	model := runtime.GOARCH
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); match != nil {
		model = string(match[1])
	}
	var versions []string
	for _, s := range b.subjects {
		out, err := exec.Command(s.Version[0], s.Version[1:]...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w (`make bench` builds edge and installs the peers)", err)
		}
		version := regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out)
		if s.Name == subject.Edge {
			version = nil // its first number may be Go's
		}
		versions = append(versions, strings.TrimSpace(s.Name+" "+string(version)))
	}
	fmt.Printf("%s, %d cores, the proxy on CPU %s. Medians of %d rounds of %v.\n%s.\n",
		model, runtime.NumCPU(), b.proxyCPUs, b.rounds, b.duration, strings.Join(versions, ", "))
	return nil
}
