package image

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
)

// A registry that answers 429 is left alone for as long as it asks, or else
// for firstPause, doubling with each such answer in a row.
const firstPause, longestPause = time.Second, 10 * time.Minute

var errRateLimited = errors.New("the registry answered 429 Too Many Requests")

// caller is what a registry counts requests by.
type caller struct {
	host string
	auth authn.AuthConfig
}

type pause struct {
	until time.Time
	// length is how long the next pause is at least.
	length time.Duration
}

func (g *guard) caller() caller { return caller{g.at.RegistryStr(), g.auth} }

func (g *guard) pause() pause {
	known, _ := g.pauses.Get(g.caller())
	last, _ := known.(pause)
	return last
}

// nextPause follows a 429. Refusals of requests that were sent together count once.
func nextPause(last pause, header http.Header, now time.Time) pause {
	if now.Before(last.until) {
		return last
	}
	if now.Sub(last.until) > longestPause {
		last.length = firstPause
	}
	length := last.length
	asked := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(asked, 10, 31); err == nil {
		length = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(asked); err == nil {
		length = date.Sub(now)
	}
	return pause{until: now.Add(min(max(length, firstPause), longestPause)), length: min(2*last.length, longestPause)}
}
