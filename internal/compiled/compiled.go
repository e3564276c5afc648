// Package compiled keeps stored policies in their compiled form, which many
// sessions share.
package compiled

import (
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// most bounds the canonical bytes of what is kept.
const most = 16 << 20

var cache struct {
	sync.Mutex
	policies map[wire.Layer]*policy.Policy
	bytes    int
}

// Policy compiles one layer's document.
func Policy(layer wire.Layer) (*policy.Policy, error) {
	name, parse := layer.Name, policy.Parse
	if layer.Name = ""; layer.Limit {
		parse = policy.ParseLimit
	}
	cache.Lock()
	known := cache.policies[layer]
	cache.Unlock()
	if known != nil {
		return known, nil
	}
	parsed, err := parse(name, []byte(layer.Document))
	if err != nil {
		return nil, err
	}
	cache.Lock()
	defer cache.Unlock()
	if cache.bytes += len(layer.Document) + 1024; cache.policies == nil || cache.bytes > most {
		cache.policies, cache.bytes = map[wire.Layer]*policy.Policy{}, len(layer.Document)
	}
	cache.policies[layer] = parsed
	return parsed, nil
}

// Stack compiles them all, or none.
func Stack(layers []wire.Layer) (stack policy.Stack, _ error) {
	for _, layer := range layers {
		parsed, err := Policy(layer)
		if err != nil {
			return nil, err
		}
		stack = append(stack, policy.Layer{Name: layer.Name, Policy: parsed, Limit: layer.Limit})
	}
	return stack, nil
}
