package controlplane

import "testing"

func TestOnlyLoopback(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1:443": true, "[::1]:443": true,
		"10.96.0.7:443": false, "10.128.0.2:9443": false, "0.0.0.0:443": false, "": false,
	} {
		if err := onlyLoopback("tcp", address, nil); (err == nil) != want {
			t.Errorf("%q: got %v, want allowed: %t", address, err, want)
		}
	}
}
