package addon

import (
	"fmt"
	"math/big"
	"net/netip"
	"regexp"
	"strconv"
)

// maxAddress is the size of the largest range that an IPv4 cluster can have.
const maxAddress = 1 << 20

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

// fill replaces the placeholders. first is the first address of the range.
func fill(manifest []byte, first netip.Addr) ([]byte, error) {
	wanted, err := addresses(manifest)
	if err != nil || len(wanted) == 0 {
		return manifest, err
	}
	return placeholder.ReplaceAllFunc(manifest, func(text []byte) []byte {
		sum := new(big.Int).Add(new(big.Int).SetBytes(first.AsSlice()), big.NewInt(wanted[string(text)]-1))
		address, _ := netip.AddrFromSlice(sum.FillBytes(make([]byte, 17))[17-first.BitLen()/8:]) // It has the size of first.
		return []byte(address.String())
	}), nil
}

// Position guesses which address of its author's range a fixed one was: 25 for 10.3.0.25.
func Position(address netip.Addr) int64 {
	return max(int64(address.As16()[15]), 2) // The first is the API server's.
}
