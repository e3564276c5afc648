package tenants

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// maxDeviceLogins bounds what one address can have pending without any credential.
const maxDeviceLogins = 1000

// deviceLogin is one run of RFC 8628. Bulkhead is the authorization server here,
// so the flow works with every issuer, whether or not that has one of its own.
type deviceLogin struct {
	Hash     string `gorm:"primaryKey"`
	UserCode string
	// Address is where the device called from, to show to the person.
	Address string
	Denied  bool
	// SignInHash names the sign-in of the person who approved.
	SignInHash *string
	ExpiresAt  time.Time
}

// DeviceError is a reason why a device gets no token, as RFC 8628 names it.
type DeviceError string

func (e DeviceError) Error() string { return string(e) }

const (
	errPending DeviceError = "authorization_pending"
	errDenied  DeviceError = "access_denied"
	errExpired DeviceError = "expired_token"
)

// BeginDeviceLogin returns the device's secret, and the code that its user checks.
func (s *Service) BeginDeviceLogin(ctx context.Context, address string) (deviceCode, userCode string, err error) {
	deviceCode, userCode = ids.Secret("bhd"), rand.Text()[:10]
	row := &deviceLogin{Hash: ids.Hash(deviceCode), UserCode: userCode, Address: address, ExpiresAt: store.Now().Add(FlowLifetime)}
	return deviceCode, userCode[:5] + "-" + userCode[5:], s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		fromThere := store.Where("address = ?", address)
		return cmp.Or(store.RequireRoom[deviceLogin](tx, "pending logins from one address", maxDeviceLogins, fromThere), store.Insert(tx, row))
	})
}

func findDevice(tx *store.Tx, userCode string, clauses ...store.Clause) (*deviceLogin, error) {
	typed := strings.ToUpper(strings.NewReplacer("-", "", " ", "", "\x00", "").Replace(strings.ToValidUTF8(userCode, "")))
	row, err := store.Maybe[deviceLogin](tx, append(clauses, unexpired(),
		store.Where("user_code = ? AND sign_in_hash IS NULL AND NOT denied", typed))...)
	if row == nil {
		return nil, cmp.Or(err, error(problem.New(sdk.CodeNotFound, "no login is waiting with this code; run `bulkhead login` again")))
	}
	return row, nil
}

// DeviceAddress returns where the login with that code was started from.
func (s *Service) DeviceAddress(ctx context.Context, userCode string) (string, error) {
	return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (string, error) {
		row, err := findDevice(tx, userCode)
		if err != nil {
			return "", err
		}
		return row.Address, nil
	})
}

// DecideDeviceLogin lets the device sign in as the caller, or refuses it.
func (s *Service) DecideDeviceLogin(ctx context.Context, caller *Caller, userCode string, approve bool) error {
	if caller.signInHash == "" {
		return forbidden("only a signed-in person can confirm a login")
	}
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		row, err := findDevice(tx, userCode, store.ForUpdate)
		if err != nil {
			return err
		}
		if row.Denied = !approve; approve {
			row.SignInHash = &caller.signInHash
		}
		return cmp.Or(store.Write(tx, row, "denied", "sign_in_hash"),
			s.recordEverywhere(tx, caller, "person.device", map[string]any{"approved": approve, "address": row.Address}))
	})
}

// PollDeviceLogin returns the device's own sign-in, once. It ends with the
// browser's, so that signing one device in from another gains no time.
func (s *Service) PollDeviceLogin(ctx context.Context, deviceCode string) (*sdk.SignIn, error) {
	row, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*deviceLogin, error) {
		return store.Maybe[deviceLogin](tx, byHash(deviceCode), unexpired())
	})
	switch {
	case row == nil:
		return nil, cmp.Or(err, error(errExpired))
	case row.Denied:
		return nil, errDenied
	case row.SignInHash == nil:
		return nil, errPending
	}
	return store.Commit(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.SignIn, error) {
		if taken, err := store.Delete[deviceLogin](tx, byHash(deviceCode)); taken == 0 {
			return nil, cmp.Or(err, error(errExpired))
		}
		own, err := store.Get[signIn](tx, store.Where("hash = ?", *row.SignInHash))
		if err != nil {
			return nil, err
		}
		secret := ids.Secret(signInPrefix)
		own.Hash = ids.Hash(secret)
		return &sdk.SignIn{Token: secret, ExpiresAt: own.ExpiresAt}, own.insert(tx)
	})
}
