package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// defaultHosts names the directory for registries that have none of their own.
const defaultHosts = "_default"

// endpoint is one server of a hosts.toml.
type endpoint struct {
	// host is empty for the registry itself.
	host, root      string
	plainHTTP       bool
	pulls, resolves bool
	tls             TLS
	header          http.Header
}

// hostTable is one of containerd's [host] tables, or the top of the file.
type hostTable struct {
	Capabilities []string
	CA           oneOrMore
	Client       clientList
	SkipVerify   bool `toml:"skip_verify"`
	Header       map[string]oneOrMore
	OverridePath bool   `toml:"override_path"`
	DialAddr     string `toml:"dial_addr"`
}

// portInName is how a directory spells HOST:PORT without a colon.
var portInName = regexp.MustCompile(`_([0-9]+)_$`)

// addHostsDir takes a directory in the layout of containerd's certs.d.
func (c *Config) addHostsDir(root string) error {
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		dir := filepath.Join(root, entry.Name())
		// A mounted ConfigMap has links, and hidden directories behind them.
		if info, err := os.Stat(dir); err != nil || !info.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		file := filepath.Join(dir, "hosts.toml")
		var endpoints []endpoint
		text, err := readText(file)
		if errors.Is(err, fs.ErrNotExist) {
			file = dir
			endpoints, err = certificatesOnly(dir)
		} else if err == nil {
			endpoints, err = parseHosts(text, dir)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		c.hosts[canonicalHost(portInName.ReplaceAllString(entry.Name(), ":$1"))] = endpoints
	}
	return nil
}

// certificatesOnly reads Docker's layout: *.crt are authorities, and *.cert with *.key are clients.
func certificatesOnly(dir string) ([]endpoint, error) {
	var table hostTable
	table.CA, _ = fs.Glob(os.DirFS(dir), "*.crt") // Only a bad pattern is an error.
	clients, _ := fs.Glob(os.DirFS(dir), "*.cert")
	for _, cert := range clients {
		pair := oneOrMore{cert}
		key := strings.TrimSuffix(cert, ".cert") + ".key"
		if _, err := os.Stat(filepath.Join(dir, key)); err == nil {
			pair = append(pair, key)
		}
		table.Client = append(table.Client, pair)
	}
	e, err := table.endpoint("", dir)
	return []endpoint{e}, err
}

// parseHosts returns the hosts in the order of the file, and then the server.
func parseHosts(text, dir string) (endpoints []endpoint, _ error) {
	var top hostTable
	var file struct {
		Server string
		Host   map[string]hostTable
	}
	meta, err := toml.Decode(text, &file)
	if err == nil {
		_, err = toml.Decode(text, &top)
	}
	if err != nil {
		return nil, err
	}
	var order []string
	seen := map[string]bool{}
	for _, key := range meta.Keys() {
		// The decoder matches keys in any case.
		if len(key) > 1 && strings.EqualFold(key[0], "host") && !seen[key[1]] {
			order, seen[key[1]] = append(order, key[1]), true
		}
	}
	for _, address := range order {
		e, err := file.Host[address].endpoint(address, dir)
		if err != nil {
			return nil, fmt.Errorf("host %.200q: %w", address, err)
		}
		endpoints = append(endpoints, e)
	}
	server, err := top.endpoint(file.Server, dir)
	return append(endpoints, server), err
}

func (t hostTable) endpoint(address, dir string) (e endpoint, err error) {
	if t.DialAddr != "" {
		return e, errors.New("dial_addr names a socket of the node, which the manager does not use")
	}
	if address != "" {
		if e, err = parseAddress(address, t.OverridePath); err != nil {
			return e, err
		}
	}
	e.pulls, e.resolves = len(t.Capabilities) == 0, len(t.Capabilities) == 0
	for _, capability := range t.Capabilities {
		switch strings.ToLower(capability) {
		case "pull":
			e.pulls = true
		case "resolve":
			e.resolves = true
		case "push", "referrers":
		default:
			return e, fmt.Errorf("the capability %.50q is unknown", capability)
		}
	}
	e.header = http.Header{}
	for key, values := range t.Header {
		e.header[http.CanonicalHeaderKey(key)] = values
	}
	e.tls, err = t.certificates(dir)
	return e, err
}

func parseAddress(address string, overridePath bool) (endpoint, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return endpoint{}, errors.New("its address is not an HTTP or HTTPS URL")
	}
	e := endpoint{host: canonicalHost(u.Host), plainHTTP: u.Scheme == "http", root: path.Join("/", u.Path)}
	if !strings.ContainsAny(e.host, ".:") && e.host != "localhost" {
		// Without a port, a reference would take it for an account on Docker Hub.
		e.host += map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	}
	if !overridePath && !strings.HasSuffix(e.root, "/v2") {
		e.root = path.Join(e.root, "v2")
	}
	if e.root = strings.TrimSuffix(e.root, "/") + "/"; e.root == "/v2/" {
		e.root = ""
	}
	return e, nil
}

func (t hostTable) certificates(dir string) (TLS, error) {
	out := TLS{SkipVerify: t.SkipVerify}
	locate := func(file string) string {
		if filepath.IsAbs(file) {
			return file
		}
		return filepath.Join(dir, file)
	}
	for _, file := range t.CA {
		text, err := readAuthorities(locate(file))
		if err != nil {
			return out, err
		}
		out.Authorities += text
	}
	var clients []string
	for _, pair := range t.Client {
		both := ""
		for _, file := range slices.DeleteFunc(pair, func(file string) bool { return file == "" }) {
			text, err := readText(locate(file))
			if err != nil {
				return out, err
			}
			both += text + "\n"
		}
		if _, err := tls.X509KeyPair([]byte(both), []byte(both)); err != nil {
			return out, fmt.Errorf("client %s: %w", strings.Join(pair, " "), err)
		}
		clients = append(clients, both)
	}
	out.Clients = strings.Join(clients, ClientSeparator)
	return out, nil
}

// oneOrMore is a string or a list of them.
type oneOrMore []string

func (o *oneOrMore) UnmarshalTOML(value any) error {
	for _, item := range asList(value) {
		text, isText := item.(string)
		if !isText {
			return errors.New("want a string or a list of strings")
		}
		*o = append(*o, text)
	}
	return nil
}

// clientList has, for each client, one file or those of its certificate and its key.
type clientList []oneOrMore

func (c *clientList) UnmarshalTOML(value any) error {
	for _, item := range asList(value) {
		var pair oneOrMore
		if err := pair.UnmarshalTOML(item); err != nil {
			return err
		}
		*c = append(*c, pair)
	}
	return nil
}

func asList(value any) []any {
	if list, isList := value.([]any); isList {
		return list
	}
	return []any{value}
}
