package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/registry"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	resolveTimeout = 3 * time.Minute
	// A batch of creates asks the registry about a tag this seldom, and about a digest more seldom still.
	tagMemory, digestMemory = 10 * time.Second, time.Hour
	maxImages               = 100_000
	asksPerTenant           = 16
)

// Pull names a registry's image.
type Pull struct {
	Reference, Secret string
	// Under must allow its registry, beside the ceilings, before that is asked.
	Under policy.Stack
	// Fresh asks the registry whatever is remembered, and for signatures too.
	Fresh bool
}

// recent remembers which image a reference led to.
type recent struct {
	mu    sync.Mutex
	until map[string]remembered
}

type remembered struct {
	imageID string
	until   time.Time
}

func (r *recent) get(key string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return map[bool]string{true: r.until[key].imageID}[time.Now().Before(r.until[key].until)]
}

func (r *recent) put(key, imageID string, lifetime time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.until == nil || len(r.until) > 10_000 {
		r.until = map[string]remembered{}
	}
	r.until[key] = remembered{imageID, time.Now().Add(lifetime)}
}

// Resolve pins an image by its digest. It reads no layer.
func (s *Service) Resolve(ctx context.Context, caller *tenants.Caller, pull Pull) (*Image, error) {
	reference, err := registry.Parse(pull.Reference)
	if err != nil {
		return nil, problem.Invalid("image", "%v", err)
	}
	var login wire.Login
	key := fmt.Sprintf("%q", []string{caller.TenantID, reference.Repository, reference.Version, pull.Secret})
	known, err := store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (_ *Image, err error) {
		if err := mayPull(tx, caller, reference, &pull); err != nil {
			return nil, err
		} else if login, err = s.login(tx, pull.Secret, reference.Repository); err != nil || pull.Fresh {
			return nil, err
		}
		return store.Maybe[Image](tx, store.ByID(s.resolved.get(key)), store.Where("keep_until > ?", store.Now().Add(time.Hour)))
	})
	if known != nil || err != nil {
		return known, err
	}
	result := s.resolving.DoChan(fmt.Sprint(key, pull.Fresh), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resolveTimeout)
		defer cancel()
		image, err := s.ask(ctx, caller, reference, pull, login)
		if err == nil {
			s.resolved.put(key, image.ID, map[bool]time.Duration{true: digestMemory, false: tagMemory}[oci.ValidDigest(reference.Version)])
		}
		return image, err
	})
	select {
	case found := <-result:
		return found.Val.(*Image), found.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// mayPull comes before any word to a registry, since a name that is looked up is a way out.
func mayPull(tx *store.Tx, caller *tenants.Caller, reference registry.Reference, pull *Pull) error {
	layers, errLayers := tenants.CeilingLayers(tx)
	ceilings, err := compiled.Stack(layers)
	if err := cmp.Or(errLayers, err); err != nil {
		return err
	}
	stack := append(ceilings, pull.Under...)
	for _, layer := range stack {
		pull.Fresh = pull.Fresh || layer.Policy.Images.Keys != nil
	}
	if err := stack.CheckRegistry(reference.Repository); err != nil {
		return problem.New(sdk.CodeForbidden, "%v", err)
	} else if caller.TaskID != "" && (!stack.NamesRegistries() || pull.Secret != "") {
		return problem.New(sdk.CodeForbidden, "a task token can name an image only where its policy lists images.registries, and with no secret")
	} else if pull.Secret != "" {
		return caller.Binding.RequireSecret(pull.Secret)
	}
	return nil
}

func (s *Service) login(tx *store.Tx, secretName, repository string) (login wire.Login, _ error) {
	if secretName == "" {
		return login, nil
	} else if !policy.StoredName.MatchString(secretName) {
		return login, problem.Invalid("registry_secret", "%.100q is not a secret's name", secretName)
	}
	secret, err := store.Maybe[tenants.Secret](tx, store.Where("name = ? AND kind = ? AND revoked_at IS NULL", secretName, sdk.SecretStatic))
	if secret == nil {
		return login, cmp.Or(err, error(problem.Invalid("registry_secret", "there is no secret %q", secretName)))
	}
	host, _, _ := strings.Cut(registry.Host(repository), ":")
	value, err := s.OpenSecret(tx, secret)
	login.User, login.Password, _ = strings.Cut(value, ":")
	switch login.Hosts = secret.Settings.Hosts; {
	case err != nil:
		return login, err
	case !registry.MaySend(login, host):
		return login, problem.Invalid("registry_secret", "the secret %q is not for the host %s", secretName, host)
	case login.User == "" || login.Password == "":
		return login, problem.Invalid("registry_secret", "the value of %q must be user:password", secretName)
	}
	return login, nil
}

func (s *Service) ask(ctx context.Context, caller *tenants.Caller, reference registry.Reference, pull Pull, login wire.Login) (*Image, error) {
	done, err := s.asking.Take(ctx, caller.TenantID, asksPerTenant)
	if err != nil {
		return nil, problem.New(sdk.CodeImageUnavailable, "the tenant's registries have yet to answer about %d other images", asksPerTenant)
	}
	defer done()
	deed := caller.Deed("image.resolve", map[string]string{"repository": reference.Repository, "version": reference.Version})
	deed.Outcome, deed.Destination, deed.Secret, deed.TaskID = sdk.OutcomeAllowed, registry.Host(reference.Repository), pull.Secret, caller.TaskID
	if err := s.Evidence.Record(ctx, caller.TenantID, deed); err != nil {
		return nil, err
	}
	repository := s.Registry.Open(ctx, caller.TenantID, reference.Repository, login)
	found, err := oci.Read(repository, reference.Version)
	if err != nil {
		return nil, explain(pull.Reference, err)
	}
	public, size := s.Registry.Public(caller.TenantID, login), int64(0)
	for i := range found.Layers {
		found.Layers[i].Repository, found.Layers[i].Public, size = reference.Repository, public, size+found.Layers[i].Size
	}
	if size > s.MaxImageBytes {
		return nil, problem.Invalid("image", "its layers come to %d MiB, and the limit is %d", size>>20, s.MaxImageBytes>>20)
	}
	lineage := Lineage{Origin: reference.Repository + "@" + found.Digest, Secret: pull.Secret}
	if pull.Fresh {
		if lineage.Signatures, err = repository.Signatures(found.Digest); err == nil && lineage.Signatures == nil && found.Manifest != found.Digest {
			lineage.Signatures, err = repository.Signatures(found.Manifest)
		}
		if err != nil {
			return nil, explain(pull.Reference+": its signatures", err)
		}
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*Image, error) {
		image, err := s.Add(tx, tenants.Holder{}, &Image{
			ID: ids.Derive("img", caller.TenantID, lineage.Origin, pull.Secret, fmt.Sprint(public)), Digest: found.Digest, Layers: found.Layers, Config: found.Config, Lineage: lineage,
		})
		if err == nil && pull.Fresh {
			image.Lineage = lineage
			err = store.Write(tx, image, "lineage")
		}
		return image, cmp.Or(err, store.RequireRoom[Image](tx, "images", maxImages))
	})
}

// explain tells what a retry could mend from what is wrong with the request.
func explain(reference string, err error) error {
	switch {
	case errors.As(err, new(addrguard.RefusedError)), errors.Is(err, addrguard.ErrPlainHTTP):
		return problem.New(sdk.CodeForbidden, "%.200s: %v", reference, err)
	case errors.As(err, new(registry.UnreachableError)):
		return problem.New(sdk.CodeImageUnavailable, "%.200s: %.500s", reference, err)
	default:
		return problem.Invalid("image", "%.200s: %.500s", reference, err)
	}
}
