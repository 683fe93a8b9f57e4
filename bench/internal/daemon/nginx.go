package daemon

import "os"

// NginxMain opens an nginx.conf so that any user can run it from the directory.
func (d *Daemon) NginxMain() string {
	main := "daemon off;\nworker_processes 1;\nerror_log stderr error;\npid " + d.Path("nginx.pid") + ";\n" +
		"events { worker_connections 19000; }\n"
	if os.Geteuid() == 0 {
		main += "user root root;\n"
	}
	return main
}

// NginxHTTP does the same for the http block, and keeps connections open for a whole run.
func (d *Daemon) NginxHTTP() string {
	http := "keepalive_requests 1000000000;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "scgi", "uwsgi"} {
		http += kind + "_temp_path " + d.Path(kind) + ";\n"
	}
	return http
}

// NginxArgv runs the nginx.conf in the directory.
func (d *Daemon) NginxArgv() []string {
	// Otherwise glibc returns the large buffers to the kernel after every response.
	return []string{"env", "MALLOC_TRIM_THRESHOLD_=268435456", "nginx", "-e", "stderr", "-c", d.Path("nginx.conf")}
}
