package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"edge/client"
)

// A provider that stops without losing a call when it gets TERM or Ctrl-C.
func ExampleClient_Serve() {
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", ":8000")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	server := &http.Server{Handler: http.FileServer(http.Dir("public"))}
	if err := c.Serve(ctx, server, listener, client.Instance{Name: "files"}); err != nil {
		log.Print(err)
	}
}

// Register an instance, and find it. The examples need a Consul agent, such as
// "consul agent -dev".
func ExampleClient_Discover() {
	ctx := context.Background()
	c, err := client.New(client.Config{KVPrefix: "services"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	registration, err := c.Register(ctx, client.Instance{Name: "orders", Addr: "127.0.0.1:8000"})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(c.Discover(ctx, "orders"))
	fmt.Println(registration.Deregister(ctx))
	// Output:
	// [127.0.0.1:8000] <nil>
	// <nil>
}

// Call a service, first the short way and then through an http.Client.
func Example() {
	ctx := context.Background()
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "hello, %s", r.FormValue("name"))
	}))
	defer provider.Close()
	registration, err := c.Register(ctx, client.Instance{Name: "greeter", Addr: provider.Listener.Addr().String()})
	if err != nil {
		fmt.Println(err)
		return
	}

	body, err := c.Call(ctx, "greeter", "/", url.Values{"name": {"Call"}})
	fmt.Println(string(body), err)

	web := &http.Client{Transport: c}
	resp, err := web.PostForm("http://greeter/", url.Values{"name": {"net/http"}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	fmt.Println(registration.Deregister(ctx))
	// Output:
	// hello, Call <nil>
	// hello, net/http <nil>
	// <nil>
}
