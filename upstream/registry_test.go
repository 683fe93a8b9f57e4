package upstream

import (
	"fmt"
	"testing"
)

// BenchmarkManyServices measures what a reload, a scrape and a save cost at 5,000 services.
func BenchmarkManyServices(b *testing.B) {
	r := NewRegistry(Options{})
	defer r.Close()
	specs := make([]Spec, 5000)
	for i := range specs {
		specs[i] = spec(fmt.Sprint("service", i), Addrs(addrA, addrB, addrC))
	}
	reload := func() {
		for _, s := range specs {
			r.Ensure(s)
		}
	}
	reload()
	for name, run := range map[string]func(){"reload": reload, "status": func() { r.Status() }, "export": func() { r.Export() }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				run()
			}
		})
	}
}

// BenchmarkChange measures one endpoint joining or leaving a busy service of 3,000.
func BenchmarkChange(b *testing.B) {
	for _, balance := range []Balance{Random, ConsistentHash} {
		b.Run(balance.String(), func(b *testing.B) {
			r := NewRegistry(Options{})
			defer r.Close()
			instances := Addrs(manyAddrs(3000)...)
			var call Call
			for i := 0; b.Loop(); i++ {
				s := r.Ensure(spec("web", instances[i%2:], balanced(balance)))
				if err := exchange(&call, s, Hint{Hash: 1}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
