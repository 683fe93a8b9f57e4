package protocols

import (
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"edge/integration/harness"
)

// grpc-go's cases exit the process when they fail, so each runs in a copy of the test binary.
const (
	interopCaseVariable = "EDGE_INTEROP_CASE"
	interopAddrVariable = "EDGE_INTEROP_ADDR"
	interopCAVariable   = "EDGE_INTEROP_CA"
)

type interopCase func(context.Context, *grpc.ClientConn)

// interopCases are all that need neither Google's credentials nor a client-side balancer.
func interopCases() map[string]interopCase {
	of := func(do func(context.Context, testpb.TestServiceClient, ...grpc.CallOption)) interopCase {
		return func(ctx context.Context, conn *grpc.ClientConn) { do(ctx, testpb.NewTestServiceClient(conn)) }
	}
	return map[string]interopCase{
		"empty_unary":                 of(interop.DoEmptyUnaryCall),
		"large_unary":                 of(interop.DoLargeUnaryCall),
		"client_streaming":            of(interop.DoClientStreaming),
		"server_streaming":            of(interop.DoServerStreaming),
		"ping_pong":                   of(interop.DoPingPong),
		"empty_stream":                of(interop.DoEmptyStream),
		"timeout_on_sleeping_server":  of(interop.DoTimeoutOnSleepingServer),
		"cancel_after_begin":          of(interop.DoCancelAfterBegin),
		"cancel_after_first_response": of(interop.DoCancelAfterFirstResponse),
		"custom_metadata":             of(interop.DoCustomMetadata),
		"status_code_and_message":     of(interop.DoStatusCodeAndMessage),
		"special_status_message":      of(interop.DoSpecialStatusMessage),
		"unimplemented_method":        interop.DoUnimplementedMethod,
		"unimplemented_service": func(ctx context.Context, conn *grpc.ClientConn) {
			interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
		},
	}
}

func runInteropCase(name string) {
	creds := insecure.NewCredentials()
	if path := os.Getenv(interopCAVariable); path != "" {
		var err error
		if creds, err = credentials.NewClientTLSFromFile(path, "localhost"); err != nil {
			log.Fatal(err)
		}
	}
	conn, err := grpc.NewClient("passthrough:///"+os.Getenv(interopAddrVariable), grpc.WithTransportCredentials(creds))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	interopCases()[name](ctx, conn)
}

func TestGRPCInteropCases(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	must(t, err)
	serverCert := harness.NewCA(t).Issue()
	plain := serveGRPC(t, interop.NewTestServer())
	secure := serveGRPC(t, interop.NewTestServer(), grpc.Creds(credentials.NewServerTLSFromCert(&serverCert.TLS)))
	plainEdge, _ := startBoth(t, catchAll(plain.addr, "protocol: h2c"))
	secureEdge, _ := startBoth(t, catchAll(secure.addr, "protocol: h2, tls: {insecure_skip_verify: true}")+"compression: {}\n")

	for transport, env := range map[string][]string{
		"h2c": {interopAddrVariable + "=" + plainEdge.Addr("HTTP")},
		"tls": {interopAddrVariable + "=" + secureEdge.Addr("HTTPS"), interopCAVariable + "=" + filepath.Join(secureEdge.Dir, "ca.pem")},
	} {
		for name := range interopCases() {
			t.Run(transport+"/"+name, func(t *testing.T) {
				cmd := exec.CommandContext(t.Context(), self)
				cmd.Env = append([]string{interopCaseVariable + "=" + name, "GORACE=atexit_sleep_ms=0"}, env...)
				if output, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%v\n%s", err, output)
				}
			})
		}
	}
}
