package upstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"

	proxyproto "github.com/pires/go-proxyproto"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	probeAgent   = "edge-health-check"
	maxProbeBody = 64 << 10

	grpcHealthPath = "/grpc.health.v1.Health/Check"
	grpcHeadSize   = 5 // a compression flag and a length
	grpcServing    = 1
)

// probe checks e once. It connects afresh, since a kept connection would hide
// an endpoint that no longer accepts any.
func probe(ctx context.Context, e *Endpoint, h Health) error {
	ctx, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	err := probeWithin(ctx, e, h)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %v", h.Timeout)
	}
	// Without its addresses, one failure reads like the next.
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Err
	}
	return err
}

func probeWithin(ctx context.Context, e *Endpoint, h Health) error {
	port := ""
	if h.Port != 0 {
		port = strconv.Itoa(h.Port)
	}
	conn, err := e.dial(ctx, port)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A port set aside for checks is rarely behind the PROXY protocol.
	if version := e.Settings().ProxyProtocol; version != 0 && port == "" {
		header := proxyproto.HeaderProxyFromAddrs(byte(version), conn.LocalAddr(), conn.RemoteAddr())
		if _, err := header.WriteTo(conn); err != nil {
			return err
		}
	}
	if h.Check == CheckTCP {
		return nil
	}
	return probeOver(ctx, conn, e, h)
}

func probeOver(ctx context.Context, conn net.Conn, e *Endpoint, h Health) error {
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		TLSClientConfig:        e.TLSConfig(),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxProbeBody,
		Protocols:              new(http.Protocols),
	}
	protocol := e.Settings().Protocol
	http2 := h.Check == CheckGRPC || (protocol == H2C || protocol == H2) && h.Port == 0
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	scheme := "http"
	if transport.TLSClientConfig != nil {
		scheme, transport.TLSClientConfig.NextProtos = "https", nil
	}
	// The connection is made already, so the address given here goes unused.
	client, err := transport.NewClientConn(ctx, scheme, "endpoint:0")
	if err != nil {
		return err
	}
	defer client.Close()
	origin := scheme + "://endpoint"
	send := func(req *http.Request) (*http.Response, error) {
		req.Host = cmp.Or(h.Host, e.Authority())
		req.Header.Set("User-Agent", probeAgent)
		return client.RoundTrip(req)
	}
	if h.Check == CheckGRPC {
		return probeGRPC(ctx, send, origin, h.GRPCService)
	}
	return probeHTTP(ctx, send, origin+h.Path, h.Status)
}

type sendFunc func(*http.Request) (*http.Response, error)

func probeHTTP(ctx context.Context, send sendFunc, url string, passing []int) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.ContentLength > 0 && resp.ContentLength <= maxProbeBody {
		// Closing with the body unread would put a reset in the endpoint's log.
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	status := resp.StatusCode
	if slices.Contains(passing, status) || len(passing) == 0 && status >= 200 && status < 400 {
		return nil
	}
	return fmt.Errorf("status %d", status)
}

// probeGRPC calls grpc.health.v1.Health/Check. Request and response have one
// field each, which is not worth linking gRPC into every user of this package.
func probeGRPC(ctx context.Context, send sendFunc, origin, service string) error {
	message := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), service)
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, origin+grpcHealthPath, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/grpc")
	req.Header.Set("Te", "trailers")
	resp, err := send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxProbeBody))
	if err != nil {
		return err
	}
	// An error that comes without a message has its trailers in the head.
	switch code := cmp.Or(resp.Trailer.Get("Grpc-Status"), resp.Header.Get("Grpc-Status")); {
	case code == "":
		return fmt.Errorf("not a gRPC response (status %d)", resp.StatusCode)
	case code != "0":
		return fmt.Errorf("gRPC status %.8s", code)
	case len(reply) < grpcHeadSize || servingStatus(reply[grpcHeadSize:]) != grpcServing:
		return errors.New("not serving")
	default:
		return nil
	}
}

// servingStatus returns field 1 of a HealthCheckResponse, or 0 for unknown.
func servingStatus(message []byte) uint64 {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return 0
		}
		if number == 1 && kind == protowire.VarintType {
			status, _ := protowire.ConsumeVarint(message[protowire.SizeTag(number):])
			return status
		}
		message = message[size:]
	}
}
