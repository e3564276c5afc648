package policy

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Images says where a sandbox's image may come from.
type Images struct {
	// Registries are hosts, each with any start of a repository's path. Empty means any.
	Registries []string `json:"registries,omitempty"`
	// Keys are cosign public keys, as DER in base64. One of them must have signed the image.
	Keys []string `json:"keys,omitempty"`
}

var (
	registryPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?(/[a-z0-9][a-z0-9._-]*)*$`)
	keyArmour       = regexp.MustCompile(`-----(BEGIN|END) PUBLIC KEY-----|\s`)
)

func (r *reader) images(n *yaml.Node) Images {
	f := r.mapping(n, "images", "registries", "keys")
	return Images{set(r, f["registries"], "registries", parseRegistry), set(r, f["keys"], "keys", parseKey)}
}

func parseRegistry(text string) (string, error) {
	if text = strings.TrimSuffix(strings.ToLower(text), "/"); !registryPattern.MatchString(text) {
		return "", fmt.Errorf("%.60q must be a host with any path, such as registry.example.com/team", text)
	}
	return text, nil
}

func parseKey(text string) (string, error) {
	text = keyArmour.ReplaceAllString(text, "")
	der, _ := base64.StdEncoding.DecodeString(text)
	if _, err := x509.ParsePKIXPublicKey(der); err != nil {
		return "", errors.New("give the content of a public key such as cosign.pub")
	}
	return text, nil
}

// Provenance is where an image came from. The zero value is one of the platform's own.
type Provenance struct {
	// Repository is the registry's, with its host, that it is from or was built on.
	Repository string
	// Uploaded is set if it is, or was built on, an archive.
	Uploaded bool
	// BuiltIn lists the tiers of the sandboxes that have added to it.
	BuiltIn []string
	// SignedBy reports whether a key, in DER, has signed the registry's image.
	SignedBy func(key []byte) bool
}

// CheckRegistry says why a repository may not be used, if it may not.
func (s Stack) CheckRegistry(repository string) error {
	for _, layer := range s {
		if listed := layer.Policy.Images.Registries; listed != nil && !slices.ContainsFunc(listed, func(outer string) bool { return within(repository, outer) }) {
			return fmt.Errorf("the policy %s takes images only from %s", layer.Name, strings.Join(listed, ", "))
		}
	}
	return nil
}

// NamesRegistries reports whether any layer bounds them.
func (s Stack) NamesRegistries() bool {
	return slices.ContainsFunc(s, func(layer Layer) bool { return layer.Policy.Images.Registries != nil })
}

// CheckImage says why a sandbox of a tier may not run an image, if it may not.
func (s Stack) CheckImage(tier string, p Provenance) error {
	foreign, signed := p.Repository != "" || p.Uploaded, false
	if err := s.CheckRegistry(p.Repository); foreign && err != nil {
		return err
	}
	for _, layer := range s {
		keys := layer.Policy.Images.Keys
		if signed = signed || keys != nil; foreign && keys != nil && !slices.ContainsFunc(keys, p.signedBy) {
			return fmt.Errorf("the image has no cosign signature by a key in images.keys of the policy %s", layer.Name)
		}
	}
	switch {
	case tier == TierDevelopment:
	case foreign && !signed:
		return fmt.Errorf("the %s tier takes only signed images; sign it with cosign, and put the public key in the policy's images.keys", tier)
	case tier == TierAssurance && slices.ContainsFunc(p.BuiltIn, func(other string) bool { return other != tier }):
		return fmt.Errorf("the template was built outside the %s tier; build it under a policy of that tier", tier)
	}
	return nil
}

func (p Provenance) signedBy(key string) bool {
	der, _ := base64.StdEncoding.DecodeString(key)
	return p.SignedBy != nil && p.SignedBy(der)
}

func (c *Changes) images(before, after Images) {
	if was, is := before.Registries, after.Registries; !slices.Equal(was, is) {
		isNew := func(place string) bool {
			return !slices.ContainsFunc(was, func(old string) bool { return within(place, old) })
		}
		c.add(was != nil && (is == nil || slices.ContainsFunc(is, isNew)), "the registries change from %s to %s", listOr(was, "any"), listOr(is, "any"))
	}
	if !slices.Equal(before.Keys, after.Keys) {
		// Even a first key widens: where the tier demands signatures, it lets images in.
		c.add(before.Keys == nil || !subset(after.Keys, before.Keys), "the keys that sign images change")
	}
}
