package apply

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const maxCustomerName = 128

type quota struct {
	place
	sdk.QuotaRequest
}

// boundKeys name the fields of sdk.Quota, in order, so that a new bound needs nothing here.
var boundKeys = func() (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[sdk.Quota]()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys = append(keys, key)
	}
	return keys
}()

// plainNumber leaves out what YAML's readers disagree on, such as 010, 1_000 and 1e3.
var plainNumber = regexp.MustCompile(`^(0|[1-9][0-9]*)(\.[0-9]+)?$`)

func readQuotas(f file, root *yaml.Node) (quotas []quota) {
	fields := f.Fields(root, "the quota file", "accounts", "customers")
	for _, entry := range f.Entries(fields["accounts"], "accounts") {
		f.check(entry.Line, tenants.CheckAccountName(entry.Key))
		quotas = append(quotas, f.quota(sdk.ScopeAccount, entry))
	}
	for _, entry := range f.Entries(fields["customers"], "customers") {
		if entry.Key == "" || utf8.RuneCountInString(entry.Key) > maxCustomerName {
			f.Fault(entry.Line, "a customer's name must be 1 to %d characters", maxCustomerName)
		} else if entry.Key != sdk.EveryCustomer {
			f.check(entry.Line, tenants.CheckCustomer("customer", entry.Key))
		}
		quotas = append(quotas, f.quota(sdk.ScopeCustomer, entry))
	}
	return quotas
}

func (f file) quota(scope string, entry policy.Entry) quota {
	q := quota{place{f.path, entry.Line}, sdk.QuotaRequest{Scope: scope, Subject: entry.Key}}
	fields := f.Fields(entry.Value, "a quota", boundKeys...)
	for i, key := range boundKeys {
		text := f.Text(fields[key], key)
		if text == "" {
			continue
		}
		var err error
		kind := "whole number"
		switch bound := reflect.ValueOf(&q.Quota).Elem().Field(i).Addr().Interface().(type) {
		case **int64:
			*bound = new(int64)
			**bound, err = strconv.ParseInt(text, 10, 64)
		case **float64:
			*bound, kind = new(float64), "number"
			**bound, err = strconv.ParseFloat(text, 64)
		}
		if err != nil || !plainNumber.MatchString(text) {
			f.Fault(fields[key].Line, "%s: %.40q is not a %s from 0 up; write plain digits, or remove the key for no bound", key, text, kind)
		}
	}
	return q
}

func quotaChanges(was, is sdk.Quota) (changes []sdk.PolicyChange) {
	bound := func(quota sdk.Quota, i int) string {
		switch value := reflect.ValueOf(quota).Field(i).Elem(); {
		case !value.IsValid():
			return ""
		case value.CanInt():
			return strconv.FormatInt(value.Int(), 10)
		default:
			return strconv.FormatFloat(value.Float(), 'f', -1, 64)
		}
	}
	for i, key := range boundKeys {
		changes = append(changes, valueChange(key, bound(was, i), bound(is, i))...)
	}
	return changes
}

func (p *planner) quotas() {
	p.quotasOf(sdk.ScopeCustomer, sdk.ActionCustomersWrite)
	// The server knows an account's quota by the account's ID.
	if why := p.server.unreadable[partAccounts]; why == "" {
		p.quotasOf(sdk.ScopeAccount, sdk.ActionAccessWrite)
	} else if p.dir.has[partQuotas] && (slices.ContainsFunc(p.dir.quotas, func(q quota) bool { return q.Scope == sdk.ScopeAccount }) ||
		slices.ContainsFunc(p.server.quotas, func(q sdk.QuotaStatus) bool { return q.Scope == sdk.ScopeAccount })) {
		p.items = append(p.items, &Item{Kind: partQuotas, Name: "of accounts", State: Unverified, Reason: why})
	}
}

func (p *planner) quotasOf(scope, takes string) {
	set := func(request sdk.QuotaRequest) step {
		return func(ctx context.Context, client *sdk.Client, _ *Item) error { return client.SetQuota(ctx, request) }
	}
	stored, subjects := p.server.quotasBySubject(scope)
	for _, wanted := range p.dir.quotas {
		if wanted.Scope != scope {
			continue
		} else if scope == sdk.ScopeAccount && !p.willHaveAccount(wanted.Subject) {
			p.faults = append(p.faults, wanted.fault("there will be no service account %q; add it to accounts.yaml, or remove its quota", wanted.Subject))
		}
		was, exists := stored[wanted.Subject]
		delete(stored, wanted.Subject)
		item := &Item{Kind: "quota", Name: scope + " " + wanted.Subject, Changes: quotaChanges(was, wanted.Quota)}
		if item.Changes != nil {
			item.Action = map[bool]string{false: Create, true: Update}[exists]
		}
		p.want(item, takes, set(wanted.QuotaRequest))
	}
	for _, subject := range subjects {
		if _, left := stored[subject]; left {
			p.extra(&Item{Kind: "quota", Name: scope + " " + subject}, takes, set(sdk.QuotaRequest{Scope: scope, Subject: subject}))
		}
	}
}

// quotasBySubject names accounts as the files do.
func (s *Server) quotasBySubject(scope string) (quotas map[string]sdk.Quota, subjects []string) {
	quotas = map[string]sdk.Quota{}
	for _, stored := range s.quotas {
		if stored.Scope != scope {
			continue
		}
		if scope == sdk.ScopeAccount {
			if i := slices.IndexFunc(s.accounts, func(a sdk.ServiceAccount) bool { return a.ID == stored.Subject }); i >= 0 {
				stored.Subject = s.accounts[i].Name
			}
		}
		quotas[stored.Subject], subjects = stored.Quota, append(subjects, stored.Subject)
	}
	return quotas, subjects
}

func (p *planner) willHaveAccount(name string) bool {
	if p.manages(partAccounts) && (p.Prune || p.dir.hasAccount(name)) {
		return p.dir.hasAccount(name)
	}
	return p.server.account(name) != nil
}
