package tenants

import (
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// AWSScope is nil for any other kind of secret.
func (s *Secret) AWSScope() *wire.AWSScope {
	if s.Kind != sdk.SecretAWS || s.Settings.AWS == nil {
		return nil
	}
	return &wire.AWSScope{Regions: s.Settings.AWS.Regions, Services: s.Settings.AWS.Services}
}

// AWSKey takes what OpenSecret returned. An assurance run's has nothing of the real key, not even its ID.
func (s *Secret) AWSKey(opened string) *wire.AWSKey {
	if s.runID != "" {
		return &wire.AWSKey{ID: "stand-in", Secret: opened, SessionToken: opened}
	}
	secret, sessionToken, _ := strings.Cut(opened, "\n")
	return &wire.AWSKey{ID: s.Settings.AWS.AccessKeyID, Secret: secret, SessionToken: sessionToken}
}
