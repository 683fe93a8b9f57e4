package edgegrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"edge/client"
	"edge/client/edgegrpc"
)

// Provide a gRPC service, and call it by name with a generated stub. The
// example needs a Consul agent, such as "consul agent -dev".
func Example() {
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("edge:///orders", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	defer conn.Close()

	// A real provider takes this context from signal.NotifyContext.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.WaitForReady(true))
		fmt.Println(reply.GetStatus(), err)
	}()

	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	err = edgegrpc.Serve(ctx, c, server, listener, client.Instance{Name: "orders", Wait: 100 * time.Millisecond})
	fmt.Println("stopped:", err)
	// Output:
	// SERVING <nil>
	// stopped: <nil>
}
