package registry

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/davit/davit/internal/finding"
)

// dockerHub is how configuration files spell name.DefaultRegistry.
const dockerHub = "docker.io"

// Config is all that the administrator has said about registries, at one
// moment. The zero Config pulls each image from where its name says.
type Config struct {
	// Keys are the credentials that every source may use.
	Keys Keyring

	rules map[string]rule
	// hosts has the endpoints of a registry, by its host or by defaultHosts.
	hosts map[string][]endpoint
	// authorities is PEM for all hosts, and authoritiesOf for one.
	authorities   string
	authoritiesOf map[string]string
	// Each list of allowed must have a prefix of an image.
	allowed  []allowList
	insecure []string
	proxy    func(*url.URL) (*url.URL, error)
}

type allowList struct {
	setting  string
	prefixes []string
}

// rule is for the images under one prefix.
type rule struct {
	// location replaces the prefix, unless it is empty.
	location          string
	insecure, blocked bool
	mirrors           []mirror
}

type mirror struct {
	location      string
	insecure      bool
	digests, tags bool
}

// Route is one place to ask for an image.
type Route struct {
	// Image is its reference there.
	Image string
	// Direct means that this is where its own name leads.
	Direct    bool
	PlainHTTP bool
	TLS       TLS
	// Root, unless it is empty, stands in for "/v2/" in URLs.
	Root string
	// Upstream is the registry that a mirror is asked to stand in for, if it needs telling.
	Upstream string
	Header   http.Header
}

// TLS is comparable, so that routes which agree can share connections.
type TLS struct {
	// Authorities is PEM, and adds to those of the system.
	Authorities string
	// Clients holds the PEM of each certificate with its key, parted by ClientSeparator.
	Clients    string
	SkipVerify bool
}

// ClientSeparator parts TLS.Clients.
const ClientSeparator = "\x00"

// Name spells a reference as configuration files do, with its registry and
// with either its digest or its tag.
func Name(ref name.Reference) string {
	separator := ":"
	if _, pinned := ref.(name.Digest); pinned {
		separator = "@"
	}
	return canonicalHost(ref.Context().RegistryStr()) + "/" + ref.Context().RepositoryStr() + separator + ref.Identifier()
}

func canonicalHost(host string) string {
	if host = strings.ToLower(host); host == name.DefaultRegistry || host == "registry-1.docker.io" {
		return dockerHub
	}
	return host
}

// Admit returns a finding if the administrator rules an image out, wherever it would come from.
func (c *Config) Admit(ref name.Reference) error { return c.admit(Name(ref)) }

func (c *Config) admit(image string) error {
	for _, list := range c.allowed {
		if !coveredBy(list.prefixes, image) {
			return finding.New(finding.RegistryNotAllowed, "", "%s allows only images under %s", list.setting, finding.List(list.prefixes)).
				WithRemedy("use an image from there, or ask the administrator to allow this one")
		}
	}
	return nil
}

// Routes returns the places to try, in order. Its errors are findings.
func (c *Config) Routes(ref name.Reference) ([]Route, error) {
	if err := c.Admit(ref); err != nil {
		return nil, err
	}
	image := Name(ref)
	_, pinned := ref.(name.Digest)
	r, rest := c.ruleOf(image)
	var routes []Route
	add := func(place string, insecure bool) {
		// A block is on a place, so the mirrors of a blocked registry still serve.
		if at, _ := c.ruleOf(place); !at.blocked {
			routes = append(routes, c.routesAt(place, pinned, insecure || coveredBy(c.insecure, place))...)
		}
	}
	for _, m := range r.mirrors {
		if pinned && m.digests || !pinned && m.tags {
			add(m.location+rest, m.insecure)
		}
	}
	if r.location == "" {
		add(image, r.insecure)
	} else {
		add(r.location+rest, r.insecure)
	}
	if len(routes) == 0 {
		return nil, finding.New(finding.RegistryNotAllowed, "", "the cluster's registry configuration rules out its registry, and has no mirror for this reference").
			WithRemedy("ask the administrator to mirror it; some mirrors serve only references by digest")
	}
	for i := range routes {
		routes[i].Direct = routes[i].Image == image
	}
	return routes, nil
}

// Direct returns the route to HOST/PATH for another protocol than that of
// images, which no mirror speaks. Its errors are findings.
func (c *Config) Direct(host, path string) (Route, error) {
	place := host + "/" + path
	if err := c.admit(place); err != nil {
		return Route{}, err
	}
	r, _ := c.ruleOf(place)
	if r.blocked {
		return Route{}, finding.New(finding.RegistryNotAllowed, "", "the cluster's registry configuration rules out %s", place).
			WithRemedy("use another registry, or ask the administrator to allow this one")
	}
	insecure := r.insecure || coveredBy(c.insecure, place)
	route := Route{Image: place, Direct: true, PlainHTTP: insecure}
	for _, own := range c.routesAt(place, false, insecure) {
		if own.Upstream == "" {
			route.PlainHTTP, route.TLS = own.PlainHTTP, own.TLS
			return route, nil
		}
	}
	route.TLS = TLS{Authorities: c.authorities + c.authoritiesOf[host], SkipVerify: insecure}
	return route, nil
}

func (c *Config) routesAt(image string, pinned, insecure bool) (routes []Route) {
	host, rest, _ := strings.Cut(image, "/")
	endpoints, found := c.hosts[host]
	if !found {
		endpoints, found = c.hosts[defaultHosts]
	}
	if !found {
		endpoints = []endpoint{{pulls: true, resolves: true}}
	}
	for _, e := range endpoints {
		if !e.pulls || !pinned && !e.resolves {
			continue
		}
		r := Route{Image: image, PlainHTTP: e.plainHTTP, TLS: e.tls, Root: e.root, Header: e.header}
		at := host
		if e.host == "" || e.host == host {
			r.PlainHTTP, r.TLS.SkipVerify = r.PlainHTTP || insecure, r.TLS.SkipVerify || insecure
		} else {
			at, r.Image, r.Upstream = e.host, e.host+"/"+rest, host
		}
		// Below /v2/ it is a part of the repository's name, which a token must be for.
		if project, below := strings.CutPrefix(r.Root, "/v2/"); below {
			r.Image, r.Root = at+"/"+project+rest, ""
		}
		r.TLS.Authorities += c.authorities + c.authoritiesOf[at]
		routes = append(routes, r)
	}
	return routes
}

// ruleOf returns the rule with the longest prefix of image, and what follows that prefix.
func (c *Config) ruleOf(image string) (best rule, rest string) {
	longest := ""
	for prefix, r := range c.rules {
		after, covers := cutPrefix(image, prefix)
		// Of two as long, the one without a wildcard sorts last.
		if covers && (len(prefix) > len(longest) || len(prefix) == len(longest) && prefix > longest) {
			longest, best, rest = prefix, r, after
		}
	}
	return best, rest
}

// Proxy returns the one to use for a URL, or nil.
func (c *Config) Proxy(to *url.URL) (*url.URL, error) {
	if c.proxy == nil {
		return nil, nil
	}
	return c.proxy(to)
}

func coveredBy(prefixes []string, image string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool {
		_, covers := cutPrefix(image, prefix)
		return covers
	})
}

// cutPrefix matches whole parts only: example.com/a covers neither
// example.com/ab nor example.com:5000/a.
func cutPrefix(image, prefix string) (rest string, covers bool) {
	host, _, _ := strings.Cut(image, "/")
	if domain, wild := strings.CutPrefix(prefix, "*"); wild {
		return image[len(host):], strings.HasSuffix((&url.URL{Host: host}).Hostname(), domain)
	}
	rest, covers = strings.CutPrefix(image, prefix)
	return rest, covers && len(prefix) >= len(host) && (rest == "" || strings.ContainsAny(rest[:1], "/:@"))
}

// parsePrefix checks HOST[:PORT][/PATH], and with wild also *.DOMAIN.
func parsePrefix(text string, wild bool) (string, error) {
	text = strings.TrimRight(strings.TrimSpace(text), "/")
	host, _, _ := strings.Cut(text, "/")
	plain, starred := strings.CutPrefix(host, "*.")
	_, err := name.NewRegistry(plain, name.StrictValidation)
	// Any other first part would be taken for an account on Docker Hub.
	isHost := starred || strings.ContainsAny(host, ".:") || host == "localhost"
	if err != nil || !isHost || strings.Contains(text, "://") || strings.ContainsAny(plain+text[len(host):], "* ") ||
		starred && (!wild || host != text || strings.Contains(host, ":")) {
		want := "HOST[:PORT][/PATH]"
		if wild {
			want += " or *.DOMAIN"
		}
		return "", fmt.Errorf("%.200q is not %s", text, want)
	}
	return canonicalHost(host) + text[len(host):], nil
}

func parsePrefixes(texts []string, wild bool) ([]string, error) {
	out := make([]string, len(texts))
	for i, text := range texts {
		var err error
		if out[i], err = parsePrefix(text, wild); err != nil {
			return nil, err
		}
	}
	return out, nil
}
