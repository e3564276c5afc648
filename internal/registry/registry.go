// Package registry pulls from image registries for tenants: behind the address
// guard, through the operator's mirrors, and patiently when told to slow down.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const manifestTypes = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " +
	"application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"

// ErrRefused is a registry's answer that it lacks something, or keeps it from the caller. Most do not say which.
var ErrRefused = errors.New("the registry does not have it, or wants other credentials")

// UnreachableError is a failure that a later try may not meet.
type UnreachableError struct{ error }

func (e UnreachableError) Unwrap() error { return e.error }

// Client is shared by all tenants.
type Client struct {
	Guarded addrguard.Transports
	// Mirrors are tried first, by a registry's host. They are the operator's, and reached through Direct.
	Mirrors map[string][]string
	Direct  http.RoundTripper

	pauses pauses
}

// Reference is an image's name in full.
type Reference struct {
	// Repository starts with the host. Version is a tag or a digest.
	Repository, Version string
}

// Parse fills in what Docker lets people leave out.
func Parse(text string) (Reference, error) {
	parsed, err := name.ParseReference(text)
	if err != nil || slices.ContainsFunc(strings.Split(parsed.Context().Name(), "/"), func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return Reference{}, fmt.Errorf("%.200q is not an image's name, such as registry.example.com/team/app:1", text)
	}
	host := strings.ToLower(parsed.Context().RegistryStr())
	if host == name.DefaultRegistry {
		host = strings.TrimPrefix(host, "index.")
	}
	return Reference{host + "/" + parsed.Context().RepositoryStr(), parsed.Identifier()}, nil
}

// Host is that of a repository, with any port.
func Host(repository string) string {
	host, _, _ := strings.Cut(repository, "/")
	return host
}

// Public reports whether what a tenant pulls with a login, which may be empty, any other could pull too.
func (c *Client) Public(tenantID string, login wire.Login) bool {
	guard := c.Guarded.Guard
	return login.User == "" && slices.Equal(guard.For(tenantID).Openings(), guard.For("").Openings())
}

// Repository is one tenant's way to one repository. It is an oci.Source, for one goroutine.
type Repository struct {
	ctx    context.Context
	places []*place
}

// place is the registry itself, or a mirror.
type place struct {
	name   string
	plain  bool
	auth   authn.Authenticator
	under  http.RoundTripper
	client *http.Client
	repo   name.Repository
}

// Open connects only when something is read. No mirror is asked for what needs a login.
func (c *Client) Open(ctx context.Context, tenantID, repository string, login wire.Login) *Repository {
	r := &Repository{ctx: ctx}
	host, path, _ := strings.Cut(repository, "/")
	origin := &place{name: repository, auth: authn.Anonymous, under: c.pauses.over(tenantID, confined{c.Guarded.For(tenantID), login})}
	if _, _, err := net.SplitHostPort(host); err != nil {
		origin.plain = c.Guarded.Guard.For(tenantID).IsPinned(host + ":80")
	} else {
		origin.plain = c.Guarded.Guard.For(tenantID).IsPinned(host)
	}
	if login.User != "" {
		origin.auth = &authn.Basic{Username: login.User, Password: login.Password}
	} else {
		for _, mirror := range c.Mirrors[host] {
			where, _ := url.Parse(mirror) // the configuration was checked
			r.places = append(r.places, &place{
				name: strings.TrimSuffix(where.Host+where.Path, "/") + "/" + path, plain: where.Scheme == "http", auth: authn.Anonymous, under: c.Direct,
			})
		}
	}
	r.places = append(r.places, origin)
	return r
}

// Manifest implements oci.Source.
func (r *Repository) Manifest(reference string) (io.ReadCloser, error) {
	return r.get("manifests/" + reference)
}

// Blob implements oci.Source.
func (r *Repository) Blob(digest string) (io.ReadCloser, error) { return r.get("blobs/" + digest) }

func (r *Repository) get(path string) (body io.ReadCloser, err error) {
	for _, p := range r.places {
		if body, err = p.get(r.ctx, path); err == nil {
			return body, nil
		}
	}
	if refused, ok := errors.AsType[addrguard.RefusedError](err); ok {
		return nil, refused
	} else if answer, ok := errors.AsType[*transport.Error](err); ok {
		return nil, explain(answer.StatusCode) // its body is not the tenant's to read
	}
	if errors.Is(err, ErrRefused) || errors.As(err, new(OtherHostError)) || errors.As(err, new(UnreachableError)) {
		return nil, err
	}
	return nil, UnreachableError{cmp.Or(r.ctx.Err(), err)}
}

func explain(status int) error {
	if status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound {
		return fmt.Errorf("%w (status %d)", ErrRefused, status)
	}
	return UnreachableError{fmt.Errorf("the registry answered %d %s", status, http.StatusText(status))}
}

func (p *place) get(ctx context.Context, path string) (io.ReadCloser, error) {
	if p.client == nil {
		var options []name.Option
		if p.plain {
			options = append(options, name.Insecure)
		}
		repo, err := name.NewRepository(p.name, options...)
		if err != nil {
			return nil, err
		}
		signedIn, err := transport.NewWithContext(ctx, repo.Registry, p.auth, p.under, []string{repo.Scope(transport.PullScope)})
		if err != nil {
			return nil, err
		}
		p.repo, p.client = repo, &http.Client{Transport: signedIn}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+p.repo.RegistryStr()+"/v2/"+p.repo.RepositoryStr()+"/"+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", manifestTypes+", */*;q=0.5")
	reply, err := p.client.Do(request)
	if err != nil {
		return nil, err
	} else if reply.StatusCode != http.StatusOK {
		return nil, cmp.Or(explain(reply.StatusCode), reply.Body.Close())
	}
	return reply.Body, nil
}
