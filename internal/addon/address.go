package addon

import (
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
)

// maxAddress is the size of the largest range that an IPv4 cluster can have.
const maxAddress, maxAddressBits = 1 << 20, 20

// placeholder is wider than what is valid, so that a mistyped one is not passed on as text.
var placeholder = regexp.MustCompile(`\$\(DAVIT_SERVICE_IP([^)"]{0,40})\)`)

// Placeholder is how a manifest asks for the nth address of the range for Services.
func Placeholder(n int64) string { return fmt.Sprintf("$(DAVIT_SERVICE_IP_%d)", n) }

// addresses returns what each placeholder in a manifest asks for, by its text.
func addresses(manifest []byte) (map[string]int64, error) {
	wanted := map[string]int64{}
	for _, match := range placeholder.FindAllSubmatch(manifest, -1) {
		n, err := strconv.ParseInt(string(match[1][min(1, len(match[1])):]), 10, 64)
		if err != nil || n < 1 || n >= maxAddress || string(match[0]) != Placeholder(n) {
			return nil, fmt.Errorf("has %s, which is not $(DAVIT_SERVICE_IP_N) with an N from 1 to %d", match[0], maxAddress-1)
		}
		wanted[string(match[0])] = n
	}
	return wanted, nil
}

// WantsAddress reports whether any manifest has a placeholder.
func (c *Content) WantsAddress() bool {
	for _, m := range c.Manifests {
		if placeholder.Match(m) {
			return true
		}
	}
	return false
}

// fill replaces the placeholders, and returns their highest N. first is the first address of the range.
func fill(manifest []byte, first netip.Addr) (_ []byte, highest int64, _ error) {
	wanted, err := addresses(manifest)
	if err != nil || len(wanted) == 0 {
		return manifest, 0, err
	}
	return placeholder.ReplaceAllFunc(manifest, func(text []byte) []byte {
		sum := new(big.Int).Add(new(big.Int).SetBytes(first.AsSlice()), big.NewInt(wanted[string(text)]-1))
		address, _ := netip.AddrFromSlice(sum.FillBytes(make([]byte, 17))[17-first.BitLen()/8:]) // It has the size of first.
		return []byte(address.String())
	}), slices.Max(slices.Collect(maps.Values(wanted))), nil
}

// Range is the one that placeholders count in. The zero value is one that the cluster does not tell.
type Range struct{ netip.Prefix }

// RangeFrom returns the widest of a cluster's ranges that start at first.
func RangeFrom(first netip.Addr, ranges []netip.Prefix) (widest Range) {
	for _, r := range ranges {
		if r.Masked().Addr().Next() == first && (!widest.IsValid() || r.Bits() < widest.Bits()) {
			widest = Range{r}
		}
	}
	return widest
}

// Size is the highest N that a placeholder can have.
func (r Range) Size() int64 {
	bits := r.Addr().BitLen() - r.Bits()
	switch {
	case !r.IsValid() || bits > maxAddressBits:
		return maxAddress - 1
	case r.Addr().Is4():
		return 1<<bits - 2 // The last is for broadcasts.
	}
	return 1<<bits - 1
}

// Position guesses which address of its author's range a fixed one was: 25 for
// 10.3.0.25. It also reports whether r has such an address.
func (r Range) Position(address netip.Addr) (n int64, fits bool) {
	n = max(int64(address.As16()[15]), 2) // The first is the API server's.
	return n, n <= r.Size() && (!r.IsValid() || r.Addr().Is4() == address.Is4())
}
