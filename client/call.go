package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxCallBody bounds what Call holds in memory.
const maxCallBody = 64 << 20

// StatusError is an answer to [Client.Call] with a status other than 2xx.
type StatusError struct {
	Code int
	Body []byte
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %.200q", e.Code, e.Body) }

// Call sends a GET for path, with params as its query, to one of a service's
// endpoints. It returns the body of a 2xx answer, of up to 64 MiB; any other
// status is a [*StatusError]. Only ctx limits how long that may take.
//
// For other methods, headers or streams, use the client as an [http.RoundTripper].
func (c *Client) Call(ctx context.Context, service, path string, params url.Values) ([]byte, error) {
	target, err := url.ParseRequestURI("/" + strings.TrimPrefix(path, "/"))
	if err != nil {
		return nil, err
	}
	target.Scheme, target.Host = "http", service
	if target.RawQuery != "" && len(params) > 0 {
		target.RawQuery += "&"
	}
	target.RawQuery += params.Encode()
	req := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}}
	resp, err := c.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxCallBody+1))
	switch {
	case err != nil:
	case len(body) > maxCallBody:
		err = fmt.Errorf("the answer is over %d MiB", maxCallBody>>20)
	case resp.StatusCode/100 != 2:
		err = &StatusError{resp.StatusCode, body}
	default:
		return body, nil
	}
	return nil, fmt.Errorf("service %q: %w", service, err)
}
