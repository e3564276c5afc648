package sessions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxInjected = 64

// InjectedHeader is set by the gateway in each HTTPS request to a host. Its value is Text, and then any routed secret.
type InjectedHeader struct {
	Host   string `json:"host"`
	Name   string `json:"name"`
	Text   string `json:"text,omitempty"`
	Secret string `json:"secret,omitempty"`
}

// CheckInjected returns the headers in their canonical form.
func CheckInjected(headers []InjectedHeader) (checked []InjectedHeader, _ error) {
	if len(headers) > maxInjected {
		return nil, problem.Invalid("headers", "a session has at most %d", maxInjected)
	}
	for _, h := range headers {
		as, err := tenants.NormaliseSecret(sdk.SecretRequest{Value: h.Text + h.Secret, SecretSettings: sdk.SecretSettings{Hosts: []string{h.Host}, Header: h.Name}})
		if err := cmp.Or(err, tenants.CheckLine("headers", h.Text+h.Secret), checkText("headers", h.Text+h.Secret, 8192), checkPath("headers", h.Name)); err != nil {
			return nil, err
		}
		h.Host, h.Name = as.Hosts[0], cmp.Or(as.Header, "Authorization")
		checked = append(checked, h)
	}
	return checked, nil
}

// InjectHeaders replaces a session's injected headers. They open no destination, but a credential is
// authority that the policy does not name. So they are for the task's owner, in the development tier.
// Whoever may end the session may take them all away.
func (s *Service) InjectHeaders(ctx context.Context, caller *tenants.Caller, id string, headers []InjectedHeader) (*sdk.Rollout, error) {
	row, errRow := s.find(ctx, caller, map[bool]string{true: sdk.ActionSessionsDelete, false: sdk.ActionSessionsCreate}[len(headers) == 0], id)
	headers, err := CheckInjected(headers)
	if err := cmp.Or(errRow, err); err != nil {
		return nil, err
	}
	affected := tenants.Affected{SessionID: row.ID}
	if len(headers) == 0 && len(row.SealedHeaders) == 0 {
		return s.rollout(ctx, row.TenantID, affected, rolloutWait)
	} else if len(headers) > 0 && (caller.TaskID != "" || caller.ID != row.IdentityID || row.Tier != policy.TierDevelopment) {
		return nil, problem.New(sdk.CodeForbidden, "only a session's owner can inject headers, and only in the development tier; name a secret in the policy instead")
	}
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		errLock := tenants.LockActive(tx)
		row, errRow := store.Get[session](tx, store.ByID(id), store.ForUpdate)
		key, errKey := s.Tenants.Key(tx)
		plain, err := json.Marshal(headers)
		if err := cmp.Or(errLock, errRow, errKey, err); err != nil {
			return err
		} else if err := row.requireRunning(); err != nil && row.State != sdk.StatePaused {
			return err
		}
		recorded := slices.Clone(headers)
		for i, h := range headers {
			if _, err := h.secret(tx, caller.Binding); err != nil {
				return err
			} else if err := caller.Require(sdk.ActionSecretsWrite); err != nil && h.Secret != "" {
				return err // whoever routes a secret can send it to themselves
			}
			recorded[i].Text = ""
		}
		row.SealedHeaders = key.Seal(row.headersLabel(), plain)
		return cmp.Or(store.Write(tx, row, "sealed_headers"), s.Evidence.Append(tx, row.deed(caller, "session.inject", map[string]any{"headers": recorded})), s.RulesChanged(tx, affected))
	})
	if err != nil {
		return nil, err
	}
	return s.rollout(ctx, row.TenantID, affected, rolloutWait)
}

func (s *session) headersLabel() string { return "headers of " + s.ID }

// secret is nil for plain text. Any other kind of secret names its own hosts, and cannot be sent elsewhere.
func (h InjectedHeader) secret(tx *store.Tx, binding *tenants.Binding) (*tenants.Secret, error) {
	if h.Secret == "" {
		return nil, nil
	}
	found, err := store.Maybe[tenants.Secret](tx, store.Where("name = ? AND kind = ? AND revoked_at IS NULL", h.Secret, sdk.SecretRouted))
	if err := cmp.Or(binding.RequireSecret(h.Secret), err); found != nil || err != nil {
		return found, err
	}
	return nil, problem.Invalid("headers", "there is no routed secret %.100q", h.Secret)
}

// injection is a header as its worker knows it.
type injection struct {
	wire.Secret
	text   string
	stored *tenants.Secret
}

func (s *Service) injections(tx *store.Tx, row *session) (all []injection, _ error) {
	if len(row.SealedHeaders) == 0 {
		return nil, nil
	}
	var headers []InjectedHeader
	key, errKey := s.Tenants.Key(tx)
	plain, errOpen := key.Open(row.headersLabel(), row.SealedHeaders)
	if err := cmp.Or(errKey, errOpen, json.Unmarshal(plain, &headers)); err != nil {
		return nil, err
	}
	binding, errBinding := tenants.BindingOf(tx, row.IdentityID)
	layers, errLayers := row.grantingLayers(tx)
	stack, errStack := compiled.Stack(layers)
	lost := cmp.Or(errBinding, errLayers, errStack) != nil || slices.ContainsFunc(stack, func(layer policy.Layer) bool { return layer.Policy.Tier != policy.TierDevelopment })
	for i, h := range headers {
		stored, err := h.secret(tx, binding)
		all = append(all, injection{text: h.Text, stored: stored, Secret: wire.Secret{
			Name: fmt.Sprintf("%s#%d", cmp.Or(h.Secret, "header"), i+1), Hosts: []string{h.Host}, Header: h.Name,
			Injected: true, Plain: h.Secret == "", AllowOtherCredentials: true, Revoked: err != nil || lost,
		}})
	}
	return all, nil
}

// injectedCredential reports whether the name is that of a header which may be injected now.
func (s *Service) injectedCredential(tx *store.Tx, row *session, name string) (_ wire.Credential, found bool, _ error) {
	all, err := s.injections(tx, row)
	i := slices.IndexFunc(all, func(h injection) bool { return h.Name == name && !h.Revoked })
	if i < 0 {
		return wire.Credential{}, false, err
	}
	var value string
	if all[i].stored != nil {
		value, err = s.Tenants.OpenSecret(tx, all[i].stored)
	}
	return wire.Credential{Value: all[i].text + value, Lifetime: time.Hour}, true, err
}
