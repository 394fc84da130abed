package apiserver

import (
	"crypto/tls"
	"errors"
	"sync/atomic"
)

// State is what the server shares with metrics and probes. Its zero value is ready for use.
type State struct {
	certificate atomic.Pointer[tls.Certificate]
	unreachable atomic.Bool
}

// GetCertificate returns the one that all replicas serve with. It suits a tls.Config.
func (s *State) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := s.certificate.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("the leader has not issued a certificate yet")
}

// Unreachable tells whether this replica has withdrawn the APIs, and not seen them available since.
func (s *State) Unreachable() bool { return s.unreachable.Load() }
