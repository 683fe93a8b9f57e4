// Package edgegrpc is package client for gRPC. It stands apart so that programs
// that speak only HTTP do not link gRPC.
//
// Importing it makes targets such as "edge:///orders" work, with Consul found
// through the environment. [WithClient] uses a client of the program's instead.
//
// A channel has one connection to each endpoint, and spreads calls over those
// that are connected, by weight. An endpoint that has left gets no new call, and
// its connection closes after the removal wait and its last call or stream.
// Calls that may have reached a server are not repeated.
package edgegrpc

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/resolver"

	"edge/client"
	"edge/client/internal/directory"
)

// Scheme is the scheme of targets, and the name of the balancing policy.
const Scheme = "edge"

const serviceConfig = `{"loadBalancingConfig": [{"` + Scheme + `": {}}]}`

func init() { //nolint:gochecknoinits // gRPC takes registrations only while packages initialise
	resolver.Register(resolverBuilder{})
	balancer.Register(balancerBuilder{})
}

// WithClient makes a channel find its service through c, which must outlive it.
func WithClient(c *client.Client) grpc.DialOption { return grpc.WithResolvers(resolverBuilder{c}) }

// serviceKey is the attribute in which the resolver hands the balancer its
// service. No addresses pass between them: the service keeps itself fresh.
type serviceKey struct{}

type resolverBuilder struct {
	client *client.Client // nil for one of the channel's own
}

func (resolverBuilder) Scheme() string { return Scheme }

func (b resolverBuilder) Build(target resolver.Target, cc resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	var r serviceResolver
	if b.client == nil {
		var err error
		if r.owned, err = client.New(client.Config{}); err != nil {
			return nil, err
		}
		b.client = r.owned
	}
	service, err := (*directory.Directory)(b.client).Service(target.Endpoint())
	if err == nil {
		err = cc.UpdateState(resolver.State{
			ServiceConfig: cc.ParseServiceConfig(serviceConfig),
			Attributes:    attributes.New(serviceKey{}, service),
		})
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

type serviceResolver struct{ owned *client.Client }

func (serviceResolver) ResolveNow(resolver.ResolveNowOptions) {}

func (r serviceResolver) Close() {
	if r.owned != nil {
		r.owned.Close()
	}
}
