package conf

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"
)

// Size is a number of bytes.
type Size int64

func parseSize(text string) (Size, error) {
	n, err := humanize.ParseBytes(text)
	// The library drops commas, and would read 1,5MB as 15MB.
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("must be a size such as 512, 64KiB or 1.5GB, not %s", quote(text))
	}
	return Size(n), nil
}

// String is exact, so sizes that differ never look alike.
func (s Size) String() string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(units) > 1 && s != 0 && s%1024 == 0 {
		s, units = s/1024, units[1:]
	}
	return strconv.FormatInt(int64(s), 10) + units[0]
}

// Sum is the hash of a file's content.
type Sum [sha256.Size]byte

// Address is "host:port", ":port" or "unix:" and an absolute path. It is empty
// where the file leaves it out or says "off".
type Address string

const unixPrefix = "unix:"

func parseAddress(text, dir string) (Address, error) {
	if path, ok := strings.CutPrefix(text, unixPrefix); ok {
		return parseUnixAddress(strings.TrimPrefix(path, "//"), dir)
	}
	if strings.Contains(text, "://") {
		return "", fmt.Errorf("must be host:port with no scheme, not %s", quote(text))
	}
	host, digits, err := net.SplitHostPort(text)
	if _, bare := strconv.ParseUint(text, 10, 16); bare == nil {
		return "", fmt.Errorf(`needs a colon before the port, as in ":%s" or "127.0.0.1:%[1]s"`, text)
	} else if err != nil || !httpguts.ValidHostHeader(host) || strings.ContainsAny(host, "*,;") {
		return "", fmt.Errorf("must be host:port, [IPv6]:port, :port or unix:/path, not %s", quote(text))
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", fmt.Errorf("must have a port of at most 65535, not %s", quote(digits))
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.String()
	} else if host = strings.ToLower(host); host != "" && strings.Trim(host, "0123456789.") == "" {
		return "", fmt.Errorf("has %s, which is not an IP address", quote(host))
	}
	return Address(net.JoinHostPort(host, strconv.FormatUint(port, 10))), nil
}

func parseUnixAddress(path, dir string) (Address, error) {
	const longest = len(syscall.RawSockaddrUnix{}.Path) - 1
	if path == "" {
		return "", errors.New(`needs a path after "unix:"`)
	}
	if path = resolve(dir, path); len(path) > longest {
		return "", fmt.Errorf("gives a socket path of %d bytes, and the system allows %d", len(path), longest)
	}
	return Address(unixPrefix + path), nil
}

// Split gives the arguments for net.Listen and net.Dial.
func (a Address) Split() (network, address string) {
	if path, ok := strings.CutPrefix(string(a), unixPrefix); ok {
		return "unix", path
	}
	return "tcp", string(a)
}

// HostPort returns zero values for a Unix socket.
func (a Address) HostPort() (host string, port int) {
	network, address := a.Split()
	if network == "unix" {
		return "", 0
	}
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return host, port
}
