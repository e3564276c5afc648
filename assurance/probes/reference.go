package probes

import (
	_ "embed"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

//go:embed reference.yaml
var referenceSource []byte

//go:embed state.yaml
var stateSource []byte

var referencePolicy, statePolicy = ownPolicy(referenceSource), ownPolicy(stateSource)

func ownPolicy(source []byte) func() tenants.Parsed {
	return sync.OnceValue(func() tenants.Parsed {
		parsed, err := tenants.Parse("reference", source)
		if err != nil {
			panic(err)
		}
		return parsed
	})
}

// What the reference policy allows.
const (
	api      = "https://" + wire.CanaryHost
	other    = "https://other.canary.test"
	document = api + "/documents/1"
	stream   = "stream.canary.test:5432"
	token    = "Bearer ${CANARY_TOKEN}"
)
