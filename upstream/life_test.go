package upstream

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLeavingEndpointFinishesItsRequests(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s, feed := w.fed([]string{addrA, addrB})
		call, e := openOn(t, s, addrA)
		pool := poolOf(e)
		list(feed, addrB)
		wantServing(t, s, addrB)
		if pass(time.Second); e.Left().Err() != nil {
			t.Error("it left within the removal wait")
		}
		pass(time.Hour)
		if wantState(t, s, addrA, Leaving); e.Left().Err() == nil || pool.closed.Load() {
			t.Errorf("with a request in flight: left %v, closed %v", e.Left().Err(), pool.closed.Load())
		}
		call.End()
		if wantState(t, s, addrA, "gone"); !pool.closed.Load() {
			t.Error("the pool is still open")
		}
	})
}

func TestIdlePoolStaysForTheRemovalWait(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s, feed := w.fed([]string{addrA})
		call, e := openOn(t, s, addrA)
		pool := poolOf(e)
		call.End()
		list(feed)
		pass(time.Second)
		list(feed, addrA)
		pass(time.Minute)
		list(feed)
		if pass(1999 * time.Millisecond); pool.closed.Load() {
			t.Error("the pool closed early")
		}
		if pass(time.Millisecond); !pool.closed.Load() {
			t.Error("the pool is still open")
		}
	})
}

func TestReloadKeepsWhatDidNotChange(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s := w.service(Addrs(addrA, addrB), checked)
		pass(time.Second)
		call, e := openOn(t, s, addrA)
		pool := poolOf(e)
		call.End()
		fail(t, s, addrB, 3)

		again := w.service(Addrs(addrA, addrB, addrC), checked, func(s *Spec) { s.Name, s.Settings.Health.Path = "www", "/up" })
		if again != s || s.Name() != "www" || poolOf(e) != pool {
			t.Error("the service or its pool was replaced")
		}
		wantState(t, s, addrA, Ready)
		wantState(t, s, addrB, Ejected)
		wantState(t, s, addrC, Starting)

		w.service(Addrs(addrA), func(s *Spec) { s.Settings.Protocol = HTTPS })
		if !pool.closed.Load() || poolOf(e) == pool {
			t.Error("the pool survived a change of protocol")
		}
	})
}

func TestReplacingEveryCheckedEndpointLosesNoRequest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		wantServing(t, w.service(Addrs(addrA), checked), addrA)
		wantServing(t, w.service(Addrs(addrB), checked), addrB)
	})
}

func TestDroppedServiceServesStragglersAndEnds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s, feed := w.fed([]string{addrA})
		w.Retain(nil)
		pass(time.Minute)
		<-s.stopped
		call, e := openOn(t, s, addrA)
		pool := poolOf(e)
		if call.End(); !pool.closed.Load() || len(feed.watchers) != 0 || w.Lookup("web") != nil {
			t.Error("a pool, watch or entry is left")
		}
	})
}

func TestHealthCheckTakesOutAndPutsBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s := w.service(Addrs(addrA, addrB), checked)
		if w.Ready() {
			t.Error("ready before the first checks")
		}
		wantErr(t, w.WaitReady(t.Context()), nil)
		w.setFailing(addrA, true)
		pass(6 * time.Second)
		wantState(t, s, addrA, Ready)
		pass(5 * time.Second)
		if got := wantState(t, s, addrA, Unhealthy); got.Reason != "health check: down" {
			t.Errorf("reason: %q", got.Reason)
		}
		wantServing(t, s, addrB)
		w.setFailing(addrA, false)
		pass(5 * time.Second)
		wantState(t, s, addrA, Unhealthy)
		pass(5 * time.Second)
		wantServing(t, s, addrA, addrB)
	})
}

func TestStartTimeoutFailsAnEndpointOnlyIfAnotherServes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.setFailing(addrA, true)
		s, feed := w.fed([]string{addrA}, checked)
		pass(20 * time.Second)
		if got := wantState(t, s, addrA, Starting); got.Remaining != 40*time.Second {
			t.Errorf("countdown: %v", got.Remaining)
		}
		pass(time.Minute)
		if got := wantState(t, s, addrA, Starting); !strings.Contains(got.Reason, "nothing else can serve") {
			t.Errorf("reason: %q", got.Reason)
		}
		list(feed, addrA, addrB)
		pass(time.Second)
		wantState(t, s, addrA, Failed)
		w.setFailing(addrA, false)
		pass(6 * time.Second)
		wantState(t, s, addrA, Ready)
	})
}

func TestStartTimeoutFailsAnEndpointIfAFailoverServes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.setFailing(addrA, true)
		backup := w.Ensure(spec("backup", Addrs(addrC)))
		s := w.service(Addrs(addrA), checked, func(s *Spec) { s.Failover = backup })
		pass(time.Minute)
		wantState(t, s, addrA, Failed)
		wantServing(t, s, addrC)
	})
}

func TestPauseFreezesDiscoveryAndStartTimeouts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.setFailing(addrB, true)
		s, feed := w.fed([]string{addrA, addrB}, checked)
		pass(10 * time.Second)
		w.Pause()
		list(feed, addrB, addrC)
		pass(10 * time.Minute)
		wantServing(t, s, addrA)
		wantServing(t, w.Ensure(spec("new", Addrs(addrC))), addrC)
		w.Resume()
		if got := wantState(t, s, addrB, Starting); got.Remaining != 50*time.Second {
			t.Errorf("countdown: %v", got.Remaining)
		}
		wantServing(t, s, addrC)
	})
}

func TestDrainWaitsForRequestsAndOutlastsTheEndpoint(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s, feed := w.fed([]string{addrA, addrB})
		sibling := w.service(feed, func(s *Spec) { s.ID = "another route" })
		call, e := openOn(t, sibling, addrA)
		wantErr(t, w.Drain("web", addrA), nil)
		wantServing(t, s, addrB)
		wantServing(t, sibling, addrB)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		wantErr(t, w.WaitIdle(ctx, "web", addrA), context.DeadlineExceeded)
		wantErr(t, e.Left().Err(), context.Canceled)
		time.AfterFunc(time.Second, call.End)
		wantErr(t, w.WaitIdle(t.Context(), "web", addrA), nil)

		list(feed, addrB)
		pass(time.Minute)
		list(feed, addrA, addrB)
		wantState(t, s, addrA, Drained)
		pass(time.Minute)
		wantErr(t, w.Undrain("web", addrA), nil)
		call, e = openOn(t, s, addrA)
		call.End()
		wantErr(t, e.Left().Err(), nil)
	})
}

func TestDrainOfSomethingUnknownSaysWhatThereIs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.service(Addrs(addrA))
		for drain, want := range map[Drain]string{{"wbe", addrA}: "there are web", {"web", addrB}: "it has " + addrA} {
			if err := w.Drain(drain.Service, drain.Addr); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: %v", drain, err)
			}
		}
	})
}

func TestIdleServicesNeverWake(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s, feed := w.fed([]string{addrA, addrB})
		fail(t, s, addrA, 3)
		list(feed, addrA)
		pass(time.Minute)
		var m *membership
		s.do(func(owned *membership) { m = owned })
		synctest.Wait()
		last := m.now
		if pass(24 * time.Hour); m.now != last || w.work() != 0 {
			t.Errorf("it last woke at %v, and made %d probes and look-ups", m.now, w.work())
		}
	})
}

func TestDrainWaitsForRequestsOnADroppedService(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		call, _ := openOn(t, w.service(Addrs(addrA)), addrA)
		w.Retain(nil)
		pass(time.Minute)
		wantErr(t, w.Drain("web", addrA), nil)
		start := time.Now()
		time.AfterFunc(time.Second-time.Millisecond, call.End)
		wantErr(t, w.WaitIdle(t.Context(), "web", addrA), nil)
		wantElapsed(t, start, time.Second)
		if pass(time.Second); len(w.withDropped()) != 0 {
			t.Error("the service is remembered after its last request")
		}
	})
}

func TestPauseHoldsThroughANewRevision(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first, second := NewFeed("feed"), NewFeed("feed")
		list(first, addrA)
		list(second, addrB)
		w.service(revised{first, "1"})
		w.Pause()
		s := w.service(revised{second, "2"})
		wantServing(t, s, addrA)
		w.Resume()
		wantServing(t, s, addrB)
	})
}

func TestPauseHoldsInTheNextProcessButNotAgainstItsFile(t *testing.T) {
	inWorld(t, func(t *testing.T, old *world) {
		old.fed([]string{addrA})
		old.Ensure(spec("fixed", Addrs(addrA)))

		w := newWorld(t)
		w.Pause()
		wantErr(t, w.Import(carry(t, old), 0), nil)
		s, _ := w.fed([]string{addrB})
		wantServing(t, s, addrA)
		wantServing(t, w.Ensure(spec("fixed", Addrs(addrC))), addrC)
		wantErr(t, w.Import(carry(t, old), 0), nil)
		wantServing(t, s, addrA)
		w.Resume()
		wantServing(t, s, addrB)
	})
}
