global: {checkNewVersion: false, sendAnonymousUsage: false}
experimental: {fastProxy: {}}
serversTransport: {maxIdleConnsPerHost: {{.IdlePool}}}
providers:
  providersThrottleDuration: 0s
  file: {filename: "{{.Path "traefik-routes.yaml"}}", watch: {{not .Upgrades}}}
{{- if .AccessLog}}
accessLog: {filePath: access.log, format: json, bufferingSize: 100}
{{- end}}
entryPoints:
  web:
    address: "{{.HTTP}}"
    {{- template "handover" .}}
  {{- if .TLS}}
  secure:
    address: "{{.HTTPS}}"
    http: {tls: {}}
    {{- template "handover" .}}
  {{- end}}
  {{- if .TCP}}
  tunnel:
    address: "{{.Tunnel}}"
  {{- end}}
{{- define "handover"}}
    {{- if .Tuned}}
    reusePort: true
    transport: {lifeCycle: {graceTimeOut: 1h}}
    {{- end}}
{{- end}}
