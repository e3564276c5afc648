package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/registry"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Images is the part of the file about fetching and keeping images.
type Images struct {
	// Mirrors are each a registry's host, an equals sign and a URL.
	Mirrors      []string      `yaml:"mirrors"`
	MaxMiB       int64         `yaml:"max_mib"`
	CacheMiB     int64         `yaml:"cache_mib"`
	FetchTimeout time.Duration `yaml:"fetch_timeout"`
}

// Ports is the part of the file about links to sandboxes' ports.
type Ports struct {
	Domain string `yaml:"domain"`
}

var domainPattern = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z]([a-z0-9-]*[a-z0-9])?$`)

func (i Images) mirrors() (map[string][]string, error) {
	byHost := map[string][]string{}
	for _, entry := range i.Mirrors {
		host, target, _ := strings.Cut(entry, "=")
		parsed, err := url.Parse(strings.TrimSpace(target))
		if host = strings.ToLower(strings.TrimSpace(host)); host == "" || err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
			return nil, fmt.Errorf("images.mirrors: %.100q must be a registry and a URL, such as registry.example.com=https://mirror.example.com", entry)
		}
		byHost[host] = append(byHost[host], strings.TrimSuffix(parsed.String(), "/"))
	}
	return byHost, nil
}

func (c *Config) checkImages() error {
	public, _ := url.Parse(c.PublicURL)
	switch domain := c.Ports.Domain; {
	case c.Images.MaxMiB < 1 || c.Images.CacheMiB < 1:
		return errors.New("images.max_mib and images.cache_mib must be at least 1")
	case c.Images.FetchTimeout < time.Second || c.Images.FetchTimeout > wire.FetchTimeout:
		return fmt.Errorf("images.fetch_timeout must be from 1s to %s", wire.FetchTimeout)
	case domain != "" && !domainPattern.MatchString(domain):
		return errors.New("ports.domain must be a domain in lower case, such as sandboxes.example.net")
	case domain != "" && public != nil && strings.HasSuffix("."+strings.ToLower(public.Hostname()), "."+domain):
		return errors.New("ports.domain must not hold public_url, or a workload's page could set the console's cookies")
	}
	_, err := c.Images.mirrors()
	return err
}

// Registry returns the client that pulls images.
func (c *Config) Registry(guard *addrguard.Guard) (*registry.Client, error) {
	mirrors, errMirrors := c.Images.mirrors()
	roots, err := Roots("trust", c.Trust)
	return &registry.Client{
		Guarded: addrguard.Transports{Guard: guard}, Mirrors: mirrors,
		Direct: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, ResponseHeaderTimeout: time.Minute},
	}, errors.Join(errMirrors, err)
}
