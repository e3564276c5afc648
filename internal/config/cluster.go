package config

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
)

// TLS is the API's certificate.
type TLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Peers is how servers reach each other.
type Peers struct {
	Listen    string `yaml:"listen"`
	Advertise string `yaml:"advertise"`
}

// Address is where the others reach a server that listens on port.
func (p Peers) Address(port string) (string, error) {
	if _, _, err := net.SplitHostPort(p.Advertise); err == nil {
		return p.Advertise, nil
	}
	host, _, _ := net.SplitHostPort(p.Listen)
	if address, err := netip.ParseAddr(host); err == nil && address.IsUnspecified() {
		host = ""
	}
	machine, err := os.Hostname()
	return net.JoinHostPort(cmp.Or(p.Advertise, host, machine), port), err
}

// Roots returns the system's roots with those in the files, or nil if there are none.
func Roots(key string, paths []string) (*x509.CertPool, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	pool, err := x509.SystemCertPool()
	for i := 0; i < len(paths) && err == nil; i++ {
		if roots, err := bounded.ReadFile(paths[i], 16); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		} else if !pool.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", key, paths[i])
		}
	}
	return pool, err
}

// ServerURLs returns the servers that a worker dials. Secrets travel on that link, so beyond this machine it must be TLS.
func (w Worker) ServerURLs() (urls []string, _ error) {
	for written := range strings.FieldsSeq(strings.ReplaceAll(w.ServerURL, ",", " ")) {
		parsed, err := url.Parse(written)
		if err != nil || parsed.Host == "" || parsed.User != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
			return nil, errors.New("worker.server_url must be a URL such as https://bulkhead.example.com, or several with commas between")
		}
		if address, _ := netip.ParseAddr(parsed.Hostname()); parsed.Scheme == "http" && !address.IsLoopback() && parsed.Hostname() != "localhost" {
			return nil, fmt.Errorf("worker.server_url: %s must be https, since tenants' secrets travel there", written)
		}
		urls = append(urls, strings.TrimRight(written, "/"))
	}
	return urls, nil
}

func (c *Config) checkCluster() error {
	_, errURLs := c.Worker.ServerURLs()
	_, errKey := seal.ParseRing(c.MasterKey)
	switch {
	case errKey != nil:
		return fmt.Errorf("master_key: %w", errKey)
	case (c.TLS.Cert == "") != (c.TLS.Key == ""):
		return errors.New("tls.cert and tls.key go together")
	case c.Peers.Listen != "" && (c.Database == "" || c.MasterKey == ""):
		return errors.New("with peers.listen, set database and master_key, the same on every server")
	case (c.Peers.Listen == "" && c.Peers.Advertise != "") || strings.ContainsAny(c.Peers.Advertise, " /"):
		return errors.New("peers.advertise is a host, or host:port, and needs peers.listen")
	case c.Log.Format != "" && c.Log.Format != "json" && c.Log.Format != "text":
		return errors.New("log.format must be json or text")
	case !(c.Traces.Ratio >= 0 && c.Traces.Ratio <= 1):
		return errors.New("traces.ratio must be from 0 to 1")
	case c.Traces.URL != "" && !strings.HasPrefix(c.Traces.URL, "http://") && !strings.HasPrefix(c.Traces.URL, "https://"):
		return errors.New("traces.url must be an OTLP collector's, such as http://collector:4318")
	case c.ShutdownTimeout < 0 || c.Worker.DrainTimeout < 0:
		return errors.New("shutdown_timeout and worker.drain_timeout must not be negative")
	}
	return errURLs
}

// RequireNamedTenants is for a deployment with many tenants, where a pin for all of them is rarely meant.
func (g Gateway) RequireNamedTenants() error {
	for name, upstream := range g.Upstreams {
		if upstream.Tenants == nil {
			return fmt.Errorf("gateway.upstreams: outside `bulkhead dev`, %q must name its tenants, as in {address: %q, tenants: [ten_…]}", name, upstream.Address)
		}
	}
	return nil
}
