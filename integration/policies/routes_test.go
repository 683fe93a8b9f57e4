package policies

import (
	"net/http"
	"regexp"
	"testing"

	"edge/integration/harness"
)

func TestRoutesMatchOnListenerMethodAndHeader(t *testing.T) {
	var pairs []string
	for _, name := range []string{"web", "staff", "writer", "canary", "debug"} {
		pairs = append(pairs, name, harness.Echo(t, name).Addr)
	}
	eachCarrier(t, services(pairs...)+`
routes:
  - {match: /, service: web}
  - {match: /staff, listeners: [inside], service: staff}
  - {match: /api, methods: [POST, put], service: writer}
  - {match: /api, headers: {x-canary: "yes"}, service: canary}
  - {match: /api, headers: {X-Canary: "yes", X-Debug: "*"}, service: debug}
`, func(t *testing.T, s *site) {
		for _, tc := range []struct {
			name string
			resp *harness.Response
			want string
		}{
			{"its listener", s.inside().get("/staff"), "staff"},
			{"another listener", s.get("/staff"), "web"},
			{"POST", s.do(http.MethodPost, "/api", nil), "writer"},
			{"PUT", s.do(http.MethodPut, "/api/x", nil), "writer"},
			{"another method", s.get("/api"), "web"},
			{"the header", s.get("/api", "X-Canary: yes"), "canary"},
			{"another value", s.get("/api", "X-Canary: no"), "web"},
			{"both headers", s.get("/api", "X-Canary: yes", "X-Debug: 1"), "debug"},
			{"one of two headers", s.get("/api", "X-Debug: 1"), "web"},
		} {
			if got := tc.resp.Backend(); got != tc.want {
				t.Errorf("%s went to %q, want %q", tc.name, got, tc.want)
			}
		}
	})
}

func TestRedirects(t *testing.T) {
	eachCarrier(t, `
routes:
  - {match: old.test, redirect: {to: "https://new.test$path", status: 301}}
  - {match: /docs, redirect: "https://docs.$host/"}
  - {match: /v1, strip_prefix: true, redirect: {to: "/v2$path", status: 308}}
  - {match: /go, strip_prefix: true, redirect: "$path"}
`, func(t *testing.T, s *site) {
		for _, tc := range []struct {
			host, target string
			status       int
			location     string
		}{
			{"old.test", "/a%2Fb?c=d%0D%0Ae", 301, "https://new.test/a%2Fb?c=d%0D%0Ae"},
			{"shop.test", "/docs/x", 302, "https://docs.shop.test/"},
			{"shop.test", "/v1/items?n=1", 308, "/v2/items?n=1"},
		} {
			resp := s.expect(tc.status, tc.target, "Host: "+tc.host)
			expectHeaders(t, resp.Header, map[string]string{"Location": tc.location})
		}
		// Browsers take //name and /\name for another site.
		for _, target := range []string{"/go//elsewhere.test", `/go/\elsewhere.test`} {
			if location := s.get(target).Header.Get("Location"); regexp.MustCompile(`^[/\\]{2}`).MatchString(location) {
				t.Errorf("%s redirects to %s", target, location)
			}
		}
	})
}

func TestPathAndHostEdits(t *testing.T) {
	backend := harness.Echo(t, "web")
	eachCarrier(t, services("web", backend.Addr)+`
routes:
  - {match: /api, service: web, strip_prefix: true}
  - {match: /old, service: web, strip_prefix: true, add_prefix: /new, host: inner.test}
  - {match: /own, service: web, host: $endpoint}
`, func(t *testing.T, s *site) {
		for target, want := range map[string][2]string{
			"/api":               {"/", "shop.test"},
			"/api?a=1":           {"/?a=1", "shop.test"},
			"/api/a%2Fb|c?x=1;y": {"/a%2Fb|c?x=1;y", "shop.test"},
			"/%61pi/x":           {"/x", "shop.test"},
			"//api/x":            {"/x", "shop.test"},
			"/old/x?a=%zz":       {"/new/x?a=%zz", "inner.test"},
			"/own":               {"/own", backend.Addr},
		} {
			seen := s.expect(200, target, "Host: shop.test").Seen()
			if got := [2]string{seen.Target, seen.Host}; got != want {
				t.Errorf("%s arrived as %q, want %q", target, got, want)
			}
			expectHeaders(t, seen.Header, map[string]string{"X-Forwarded-Host": "shop.test"})
		}
		s.expectRefusal(404, "/apiary")
	})
}

func TestHeaderEdits(t *testing.T) {
	eachCarrier(t, services("web", harness.Echo(t, "web").Addr)+`
routes:
  - match: /
    service: web
    request_headers: {remove: [cookie], set: {X-Tier: gold}, add: {X-Via: edge}}
    response_headers: {remove: [x-backend], set: {Content-Type: text/x-seen}, add: {X-Frame-Options: DENY}}
`, func(t *testing.T, s *site) {
		resp := s.expect(200, "/", "Cookie: a=1", "X-Tier: tin", "X-Tier: lead", "X-Via: client", "X-Other: kept")
		expectHeaders(t, resp.Seen().Header, map[string]string{"Cookie": "", "X-Tier": "gold", "X-Via": "client, edge", "X-Other": "kept"})
		expectHeaders(t, resp.Header, map[string]string{"X-Backend": "", "Content-Type": "text/x-seen", "X-Frame-Options": "DENY"})

		resp = harness.Dial(t, s.listener).Exchange("GET / HTTP/1.1\r\nHost: a\r\nConnection: X-Tier, X-Forwarded-For\r\n\r\n")
		expectHeaders(t, resp.Seen().Header, map[string]string{"X-Tier": "gold", "X-Forwarded-For": "127.0.0.1"})
	})
}

func TestRequestIDs(t *testing.T) {
	config := services("web", harness.Echo(t, "web").Addr) + "routes: [{match: /web, service: web}]\nrequest_id: {}\n"
	eachCarrier(t, config, func(t *testing.T, s *site) {
		used := map[string]bool{"": true, "mine": true}
		for _, resp := range []*harness.Response{s.get("/web"), s.get("/web"), s.get("/web", "X-Request-Id: mine"), s.get("/nowhere")} {
			id := resp.Header.Get("X-Request-Id")
			if used[id] {
				t.Errorf("a %d got the id %q, which is not new", resp.StatusCode, id)
			}
			used[id] = true
			if resp.StatusCode == http.StatusOK {
				expectHeaders(t, resp.Seen().Header, map[string]string{"X-Request-Id": id})
			}
		}

		s.reload(config + "trusted_proxies: [127.0.0.1]")
		resp := s.get("/web", "X-Request-Id: theirs")
		expectHeaders(t, resp.Header, map[string]string{"X-Request-Id": "theirs"})
		expectHeaders(t, resp.Seen().Header, map[string]string{"X-Request-Id": "theirs"})
	})
}

func TestForwardedHeadersCountOnlyFromTrustedProxies(t *testing.T) {
	config := catchAll(harness.Echo(t, "web"))
	claims := []string{
		"Host: shop.test", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https",
		"X-Forwarded-Host: front.test", "Forwarded: for=192.0.2.1", "X-Real-Ip: 192.0.2.1",
	}
	eachCarrier(t, config, func(t *testing.T, s *site) {
		seen := s.get("/", claims...).Seen()
		expectHeaders(t, seen.Header, map[string]string{
			"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "http", "X-Forwarded-Host": "shop.test", "Forwarded": "",
		})
		if seen.Header.Get("X-Real-Ip") == "192.0.2.1" {
			t.Error("the client's X-Real-Ip was passed on")
		}

		s.reload(config + "trusted_proxies: [127.0.0.0/8]")
		expectHeaders(t, s.get("/", claims...).Seen().Header, map[string]string{
			"X-Forwarded-For": "192.0.2.1, 127.0.0.1", "X-Forwarded-Proto": "https", "X-Forwarded-Host": "front.test",
			"Forwarded": "for=192.0.2.1", "X-Real-Ip": "192.0.2.1",
		})
	})
}
