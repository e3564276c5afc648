package registry

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
)

const (
	maxSignatures = 16
	maxMessage    = 8 << 10
	// An attestation has another predicate, and says nothing of whether its signer wants the image run.
	signingPredicate = "https://sigstore.dev/cosign/sign/v1"
)

// Signature is cosign's, over a Message that is known to name the image. Whose it is, only a key can say.
type Signature struct{ Message, Value []byte }

// By reports whether a public key, in DER, made the signature.
func (s Signature) By(der []byte) bool {
	key, _ := x509.ParsePKIXPublicKey(der)
	sum := sha256.Sum256(s.Message)
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(key, sum[:], s.Value)
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, sum[:], s.Value) == nil
	case ed25519.PublicKey:
		return ed25519.Verify(key, s.Message, s.Value)
	default:
		return false
	}
}

// Signatures returns a digest's, in both of cosign's formats. No transparency log is asked.
func (r *Repository) Signatures(digest string) (found []Signature, _ error) {
	tag := strings.Replace(digest, ":", "-", 1)
	var tagged, referrers oci.Manifest
	_, errTagged := oci.Document(r.Manifest, tag+".sig", &tagged)
	for _, layer := range tagged.Layers[:min(len(tagged.Layers), maxSignatures)] {
		var payload struct {
			Critical struct {
				Type  string
				Image map[string]string
			}
		}
		message := r.part(layer.Digest.String(), &payload)
		value, _ := base64.StdEncoding.DecodeString(layer.Annotations["dev.cosignproject.cosign/signature"])
		if payload.Critical.Type == "cosign container image signature" && payload.Critical.Image["docker-manifest-digest"] == digest {
			found = keep(found, message, value)
		}
	}
	_, err := oci.Document(func(string) (io.ReadCloser, error) { return r.get("referrers/" + digest) }, "referrers", &referrers)
	if err != nil { // a registry without that API has a tag in its place
		_, err = oci.Document(r.Manifest, tag, &referrers)
	}
	for _, referrer := range referrers.Manifests[:min(len(referrers.Manifests), maxSignatures)] {
		found = r.addBundle(found, referrer.Digest.String(), digest)
	}
	for _, err := range []error{errTagged, err} {
		if err != nil && !errors.Is(err, ErrRefused) && found == nil {
			return nil, err
		}
	}
	return found, nil
}

func (r *Repository) addBundle(found []Signature, referrer, digest string) []Signature {
	var manifest oci.Manifest
	if !oci.ValidDigest(referrer) {
		return found
	} else if _, err := oci.Document(r.Manifest, referrer, &manifest); err != nil || len(manifest.Layers) != 1 ||
		!strings.HasPrefix(manifest.Layers[0].MediaType, "application/vnd.dev.sigstore.bundle") {
		return found
	}
	var bundle struct {
		DSSEEnvelope struct {
			Payload     []byte
			PayloadType string
			Signatures  []struct{ Sig []byte }
		}
	}
	var statement struct {
		PredicateType string
		Subject       []struct{ Digest map[string]string }
	}
	r.part(manifest.Layers[0].Digest.String(), &bundle)
	envelope := bundle.DSSEEnvelope
	if json.Unmarshal(envelope.Payload, &statement) != nil || statement.PredicateType != signingPredicate ||
		len(statement.Subject) != 1 || "sha256:"+statement.Subject[0].Digest["sha256"] != digest || len(envelope.Signatures) != 1 {
		return found
	}
	return keep(found, dsse.PAE(envelope.PayloadType, envelope.Payload), envelope.Signatures[0].Sig)
}

// part leaves into as it is if the blob cannot be read. The signature then does not count.
func (r *Repository) part(digest string, into any) (content []byte) {
	if oci.ValidDigest(digest) {
		content, _ = oci.Bytes(r.Blob, digest)
		_ = json.Unmarshal(content, into)
	}
	return content
}

func keep(found []Signature, message, value []byte) []Signature {
	if len(message)+len(value) > maxMessage {
		return found
	}
	return append(found, Signature{message, value})
}
