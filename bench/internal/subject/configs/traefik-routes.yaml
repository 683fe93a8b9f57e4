http:
  services:
    app:
      loadBalancer:
        servers:
          {{- range .Endpoints}}
          - url: "{{if $.GRPC}}h2c{{else}}http{{end}}://{{.}}"
          {{- end}}
  {{- if .Policy}}
  middlewares:
    guard: {ipAllowList: {sourceRange: [127.0.0.0/8]}}
    edit:
      headers:
        customRequestHeaders: {X-Tier: front}
        customResponseHeaders: {X-Frame-Options: DENY, X-Powered-By: ""}
  {{- else if .Generation}}
  middlewares:
    edit: {headers: {customResponseHeaders: {X-Generation: "{{.Generation}}"}}}
  {{- end}}
  routers:
    {{- range $i, $host := .Hosts}}
    route{{$i}}:
      rule: Host(`{{$host}}`)
      service: app
      {{- if $.Policy}}
      middlewares: [guard, edit]
      {{- else if $.Generation}}
      middlewares: [edit]
      {{- end}}
    {{- end}}
{{- if .TLS}}
tls:
  certificates: [{certFile: site.pem, keyFile: site.key}]
{{- end}}
{{- if .TCP}}
tcp:
  routers:
    tunnel: {entryPoints: [tunnel], rule: "HostSNI(`*`)", service: app}
  services:
    app: {loadBalancer: {servers: [{address: "{{index .Endpoints 0}}"}]}}
{{- end}}
