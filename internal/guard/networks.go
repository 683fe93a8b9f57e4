// Package guard holds the checks that policies make on a client: its network,
// its password and its rate.
//
// Every check is safe for concurrent use, allocates nothing for a client that
// it has seen, and keeps an amount of memory that no client can increase.
package guard

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// mappedBits is the length of the prefix that embeds IPv4 in IPv6.
const mappedBits = 96

// Networks is an immutable set of addresses. The zero value is empty.
type Networks struct {
	set *netipx.IPSet
}

// ParseNetworks reads CIDR blocks and bare addresses. It reports every bad entry.
func ParseNetworks(entries []string) (Networks, error) {
	if len(entries) == 0 {
		return Networks{}, nil
	}
	var builder netipx.IPSetBuilder
	var errs []error
	for _, entry := range entries {
		prefix, err := parsePrefix(strings.TrimSpace(entry))
		if err != nil {
			errs = append(errs, fmt.Errorf("%q is not an IP address or a network such as 10.0.0.0/8", entry))
			continue
		}
		builder.AddPrefix(prefix)
	}
	set, err := builder.IPSet()
	if err := errors.Join(append(errs, err)...); err != nil {
		return Networks{}, err
	}
	return Networks{set: set}, nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		return prefix.Addr().Unmap().Prefix(prefix.Bits() - mappedBits)
	}
	return prefix.Masked(), err
}

// Contains reports whether addr is in the set, by binary search. An
// IPv4-mapped address counts as IPv4, and a zone is ignored.
func (n Networks) Contains(addr netip.Addr) bool {
	return n.set != nil && n.set.Contains(addr.Unmap().WithZone(""))
}

// Empty reports whether the set holds no address.
func (n Networks) Empty() bool { return n.set == nil }

// String lists the set as the fewest CIDR blocks, in order, so equal sets give equal text.
func (n Networks) String() string {
	if n.set == nil {
		return ""
	}
	var blocks []string
	for _, prefix := range n.set.Prefixes() {
		blocks = append(blocks, prefix.String())
	}
	return strings.Join(blocks, ", ")
}

// clientKey names the party behind an address. One IPv6 subscriber has a whole /64.
func clientKey(addr netip.Addr) [16]byte {
	key := addr.As16()
	if !addr.Unmap().Is4() {
		clear(key[8:])
	}
	return key
}
