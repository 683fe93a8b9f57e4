package client_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"edge/client"
)

func TestRegistrationFollowsHealthAndSurvivesAnAgentRestart(t *testing.T) {
	t.Parallel()
	for name, prefix := range map[string]string{"catalog": "", "kv": "services"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			agent, c := start(t, client.Config{KVPrefix: prefix})
			var sick atomic.Bool
			_, err := c.Register(t.Context(), client.Instance{
				Name: "test", Addr: "127.0.0.1:1", TTL: time.Second,
				Health: func(context.Context) error {
					if sick.Load() {
						return errors.New("sick")
					}
					return nil
				},
			})
			check(t, err)
			awaitEndpoints(t, c, 1)
			sick.Store(true)
			awaitEndpoints(t, c, 0)
			agent.Stop()
			agent.Restart()
			sick.Store(false)
			awaitEndpoints(t, c, 1)
		})
	}
}

func TestRegisterSaysWhyItFailed(t *testing.T) {
	t.Parallel()
	agent, c := start(t, client.Config{KVPrefix: "services"})
	agent.Stop()
	for addr, want := range map[string]string{"8000": "not HOST:PORT", "0.0.0.0:1": "needs a host", "127.0.0.1:1": "refused"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if _, err := c.Register(ctx, client.Instance{Name: "test", Addr: addr}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", addr, err)
		}
		cancel()
	}
}

// serve runs handler as "test" until stop, and returns once it can be called.
func serve(t *testing.T, c *client.Client, instance client.Instance, handler http.HandlerFunc) (l net.Listener, stop func(), result chan error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	result, instance.Name = make(chan error, 1), "test"
	go func() { result <- c.Serve(ctx, &http.Server{Handler: handler}, l, instance) }()
	awaitEndpoints(t, c, 1)
	return l, stop, result
}

func TestServeDeregistersServesOnAndThenDrains(t *testing.T) {
	t.Parallel()
	_, c := start(t, client.Config{})
	finish := make(chan struct{})
	const wait = 3 * time.Second
	l, stop, result := serve(t, c, client.Instance{Wait: wait}, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		<-finish
		io.WriteString(w, "whole")
	})
	stopped := time.Now()
	stop()
	awaitEndpoints(t, c, 0)
	resp, err := http.Get("http://" + l.Addr().String())
	check(t, err)
	defer resp.Body.Close()
	if !resp.Close {
		t.Error("a caller that came late may keep its connection")
	}
	awaitRefusal(l)
	if served := time.Since(stopped); served < wait {
		t.Errorf("it stopped listening after %v", served)
	}
	close(finish)
	if body, err := io.ReadAll(resp.Body); string(body) != "whole" {
		t.Errorf("got %q, %v", body, err)
	}
	check(t, <-result)
}

func TestServeAnswersAConnectionThatWasAcceptedButSilent(t *testing.T) {
	t.Parallel()
	_, c := start(t, client.Config{})
	l, stop, result := serve(t, c, client.Instance{Wait: client.Off}, echo)
	silent, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	defer silent.Close()
	// Connections are accepted in order, so this one proves that the first was.
	_, err = c.Call(t.Context(), "test", "/", nil)
	check(t, err)
	stop()
	awaitRefusal(l)
	_, err = io.WriteString(silent, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	check(t, err)
	if reply, err := io.ReadAll(silent); !strings.HasPrefix(string(reply), "HTTP/1.1 200") {
		t.Errorf("got %q, %v", reply, err)
	}
	check(t, <-result)
}

func awaitRefusal(l net.Listener) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			return
		}
		conn.Close()
	}
}

func TestServeReportsCallsThatItCut(t *testing.T) {
	t.Parallel()
	_, c := start(t, client.Config{})
	_, stop, result := serve(t, c, client.Instance{Wait: client.Off, DrainTimeout: client.Off}, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	resp, err := c.RoundTrip(newRequest(t, http.MethodGet, "http://test/", nil))
	check(t, err)
	defer resp.Body.Close()
	stop()
	if _, err := io.ReadAll(resp.Body); err == nil {
		t.Error("the cut response looked complete")
	}
	if err := <-result; err == nil || !strings.Contains(err.Error(), "cut") {
		t.Errorf("Serve returned %v", err)
	}
}

func TestServerThatFailsIsDeregisteredAtOnce(t *testing.T) {
	t.Parallel()
	_, c := start(t, client.Config{})
	l, stop, result := serve(t, c, client.Instance{Wait: time.Hour, TTL: time.Hour}, echo)
	defer stop()
	l.Close()
	if err := <-result; !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve returned %v", err)
	}
	awaitEndpoints(t, c, 0)
}
