package gather

import "testing"

// Nothing is dialled here.
func TestPermit(t *testing.T) {
	for _, c := range []struct {
		address       string
		remote, local bool
	}{
		{"10.0.0.1:50051", true, true},
		{"[2001:db8::1]:50051", true, true},
		{"127.0.0.1:50051", false, true},
		{"[::ffff:127.0.0.1]:50051", false, true},
		{"169.254.0.1:50051", false, false},
		{"[fe80::1]:50051", false, false},
		{"0.0.0.0:50051", false, false},
	} {
		if remote, local := permit(c.address, false) == nil, permit(c.address, true) == nil; remote != c.remote || local != c.local {
			t.Errorf("%s is permitted for a remote cluster: %t, for a local one: %t; want %t and %t", c.address, remote, local, c.remote, c.local)
		}
	}
}

func TestPodAddress(t *testing.T) {
	for host, want := range map[string]string{"10.0.0.7": "10.0.0.7", "10-0-0-7.olm.pod.cluster.local": "10.0.0.7", "127.0.0.1": "", "catalog.example.com": ""} {
		got := ""
		if ip, isPod := podAddress(host); isPod {
			got = ip.String()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}
