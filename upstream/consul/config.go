package consul

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// Config says how to reach the agent. Empty fields are taken from the
// CONSUL_* variables that Consul's own commands read.
type Config struct {
	// Address is HOST:PORT, or a URL with the scheme http, https or unix.
	Address string
	Token   string
	// TokenFile is read again when it changes. It beats Token.
	TokenFile string
	// Datacenter is asked when a Query names none. The default is the agent's.
	Datacenter string
	// TLS, if any of it is set, makes https the default scheme.
	TLS TLS
	// Refresh is the interval of the periodic query behind each watch.
	Refresh time.Duration
}

// TLS is how the agent is verified, and how the client proves itself to it.
type TLS struct {
	CAFile     string
	CertFile   string
	KeyFile    string
	ServerName string
	SkipVerify bool
}

// resolve lays cfg over the environment.
func (cfg Config) resolve() (*api.Config, error) {
	if cfg.Refresh < 0 {
		return nil, fmt.Errorf("the refresh interval %s is negative", cfg.Refresh)
	}
	// The library takes a value that it cannot parse as false, and so would turn TLS or its verification off.
	for _, name := range []string{api.HTTPSSLVerifyEnvName, api.HTTPSSLEnvName} {
		if value := os.Getenv(name); value != "" {
			if _, err := strconv.ParseBool(value); err != nil {
				return nil, fmt.Errorf("%s is %q: set it to true or false", name, value)
			}
		}
	}
	resolved := api.DefaultConfig()
	resolved.Address = cmp.Or(cfg.Address, resolved.Address)
	resolved.Datacenter = cfg.Datacenter
	if cfg.Token != "" || cfg.TokenFile != "" {
		resolved.Token, resolved.TokenFile = cfg.Token, cfg.TokenFile
	}
	if cfg.TLS != (TLS{}) {
		resolved.Scheme = "https"
	}
	tls := &resolved.TLSConfig
	tls.CAFile = cmp.Or(cfg.TLS.CAFile, tls.CAFile)
	tls.CertFile = cmp.Or(cfg.TLS.CertFile, tls.CertFile)
	tls.KeyFile = cmp.Or(cfg.TLS.KeyFile, tls.KeyFile)
	tls.Address = cmp.Or(cfg.TLS.ServerName, tls.Address)
	tls.InsecureSkipVerify = cfg.TLS.SkipVerify || tls.InsecureSkipVerify
	return resolved, nil
}

// revision sums up cfg and the content of its TLS files, so that a reload picks up a renewed certificate.
func (cfg Config) revision(resolved *api.Config) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%#v", cfg)
	for _, file := range []string{resolved.TLSConfig.CAFile, resolved.TLSConfig.CertFile} {
		content, _ := os.ReadFile(file) // connect reports a file that is named and unreadable
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func connect(cfg *api.Config) (*api.Client, *http.Transport, error) {
	tlsConfig, err := api.SetupTLSConfig(&cfg.TLSConfig)
	if err != nil {
		return nil, nil, fmt.Errorf("TLS to Consul: %w", err)
	}
	dialer := &net.Dialer{Timeout: 2 * time.Second}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: requestTimeout,
		MaxConnsPerHost:     blockingSlots + poolSize,
		MaxIdleConnsPerHost: blockingSlots + poolSize,
		IdleConnTimeout:     90 * time.Second,
		// The agent is near, and compressing a large answer takes longer than sending it.
		DisableCompression: true,
	}
	if socket, ok := strings.CutPrefix(cfg.Address, "unix://"); ok {
		// The library's own transport for a socket has no limit and keeps no connection.
		cfg.Address = "localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
	} else if err := applyAddress(cfg); err != nil {
		return nil, nil, err
	}
	cfg.HttpClient = &http.Client{Transport: transport}
	client, err := api.NewClient(cfg)
	return client, transport, err
}

// applyAddress checks cfg.Address, and lets a scheme in it beat cfg.Scheme.
func applyAddress(cfg *api.Config) error {
	text := cfg.Address
	if !strings.Contains(text, "://") {
		text = cfg.Scheme + "://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("the Consul address %q is neither HOST:PORT nor an http://, https:// or unix:// URL", cfg.Address)
	}
	cfg.Scheme = u.Scheme
	cfg.Address = u.Scheme + "://" + u.Host + strings.TrimSuffix(u.Path, "/")
	return nil
}
