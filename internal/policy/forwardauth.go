package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"edge/internal/h1"
)

const (
	defaultAuthTimeout = 5 * time.Second
	// maxAuthAnswer bounds the page that an auth server may send to a client that it refuses.
	maxAuthAnswer = 1 << 20
)

// authClient is a bare transport: it follows no redirect and uses no proxy.
type authClient struct{ *http.Transport }

func newAuthClient() authClient {
	return authClient{&http.Transport{MaxIdleConnsPerHost: 1024, IdleConnTimeout: time.Minute, DisableCompression: true}}
}

// askAuthServer sends the request's head to the server, and reports whether
// that ends the request. A server that cannot be asked lets nobody through.
func (x *Exchange) askAuthServer(auth *ForwardAuth) (answered bool) {
	ctx, cancel := context.WithTimeout(x.Context(), cmp.Or(auth.Timeout, defaultAuthTimeout))
	defer cancel()
	answer, page, err := x.engine.auth.ask(x.authRequest(auth).WithContext(ctx))
	switch {
	case errors.Is(err, context.Canceled):
		return x.fail(clientGone(nil))
	case err != nil:
		return x.fail(blameless(http.StatusServiceUnavailable, "proxy_internal_error", "the request could not be authorized", err))
	case answer.Status/100 == 2:
		for _, f := range answer.Fields {
			if slices.ContainsFunc(auth.CopyHeaders, func(name string) bool { return h1.Equal(name, f.Name) }) {
				x.Request.Fields = append(x.Request.Fields, f)
			}
		}
		return false
	}
	x.fail(denied(answer.Status, "the authentication server refused the request"))
	if !x.grpc {
		proxyStatus := x.Response.Fields.Get("Proxy-Status")
		x.reply(answer.Status, string(page))
		x.Response.Fields = append(x.Response.Fields[:0], answer.Fields...)
		x.Response.Fields.Add("Proxy-Status", proxyStatus)
	}
	return true
}

func (x *Exchange) authRequest(auth *ForwardAuth) *http.Request {
	fields := slices.Clone(x.Request.Fields)
	x.addForwarding(&fields)
	fields.Set("X-Forwarded-Method", x.Request.Method)
	fields.Set("X-Forwarded-Uri", x.Request.Target)
	return &http.Request{Method: http.MethodGet, URL: auth.URL, Header: outgoingHeader(fields)}
}

func (c authClient) ask(request *http.Request) (answer h1.Response, page []byte, err error) {
	response, err := c.RoundTrip(request)
	if err != nil {
		return answer, nil, fmt.Errorf("ask the authentication server: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusOK {
		return answer, nil, fmt.Errorf("the authentication server answered %d", response.StatusCode)
	}
	if page, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAuthAnswer)); err != nil {
		return answer, nil, fmt.Errorf("read the authentication server's answer: %w", err)
	}
	answer.Status = response.StatusCode
	answer.Fields.AddHeader(response.Header)
	// net/http lets a name with a space through.
	answer.Fields = slices.DeleteFunc(answer.Fields, func(f h1.Field) bool { return strings.Contains(f.Name, " ") })
	return answer, page, answer.Interpret(http.MethodGet, h1.HTTP11)
}
