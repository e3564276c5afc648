// Package oci reads images' manifests and configurations, from a registry or an archive.
// They are a tenant's input, so each is bounded.
package oci

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// MaxLayers is what the options of one overlay mount have room for.
	MaxLayers = 100
	// MaxBase bounds a base image, which is the operator's, so that the limit on tenants' images leaves it out.
	MaxBase = 64 << 30
	// MaxDocument bounds a manifest or a configuration.
	MaxDocument = 4 << 20
	maxConfig   = 128 << 10
	// maxValues bounds what a document is decoded to, where an empty descriptor takes fifty times its text.
	maxValues = 50_000
)

// Image is what a manifest and its configuration say.
type Image struct {
	// Digest is the one that was asked for, which can be an index's, and Manifest that of this platform's.
	Digest, Manifest string
	Layers           []wire.ImageLayer
	Config           wire.ImageConfig
}

// Source has an image's documents, by digest.
type Source interface {
	Manifest(reference string) (io.ReadCloser, error)
	Blob(digest string) (io.ReadCloser, error)
}

// Document reads JSON that must have the digest, if that is one. It returns the digest that it has.
func Document(open func(string) (io.ReadCloser, error), reference string, into any) (string, error) {
	content, err := Bytes(open, reference)
	if err == nil && json.Unmarshal(content, into) != nil {
		err = fmt.Errorf("%.100s is not the JSON that an image has", reference)
	}
	return digest.FromBytes(content).String(), err
}

// Bytes is Document without the decoding.
func Bytes(open func(string) (io.ReadCloser, error), reference string) ([]byte, error) {
	body, err := open(reference)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, MaxDocument+1))
	if len(content) > MaxDocument {
		return nil, fmt.Errorf("%.100s is larger than %d MiB", reference, MaxDocument>>20)
	} else if bytes.Count(content, []byte(",")) > maxValues {
		return nil, fmt.Errorf("%.100s has more than %d values", reference, maxValues)
	} else if err == nil && strings.Contains(reference, ":") && digest.FromBytes(content).String() != reference {
		return nil, fmt.Errorf("the content of %.100s has another digest", reference)
	}
	return content, err
}

// ValidDigest is also safe in a path or a URL.
func ValidDigest(text string) bool {
	return strings.HasPrefix(text, "sha256:") && digest.Digest(text).Validate() == nil
}

// Manifest is an image's manifest, or an index of them.
type Manifest struct {
	Config            ocispec.Descriptor
	Layers, Manifests []ocispec.Descriptor
}

// Read follows a tag or a digest to the image for this platform.
func Read(source Source, reference string) (*Image, error) {
	image := &Image{}
	for range 3 {
		var m Manifest
		found, err := Document(source.Manifest, reference, &m)
		if image.Digest, image.Manifest = cmp.Or(image.Digest, found), found; err != nil {
			return nil, err
		} else if m.Manifests == nil {
			return image, image.take(source, m)
		}
		i := slices.IndexFunc(m.Manifests, func(d ocispec.Descriptor) bool {
			return ValidDigest(string(d.Digest)) && (d.Platform == nil || (d.Platform.OS == "linux" && d.Platform.Architecture == runtime.GOARCH))
		})
		if i < 0 {
			return nil, fmt.Errorf("it has no image for linux/%s", runtime.GOARCH)
		}
		reference = m.Manifests[i].Digest.String()
	}
	return nil, errors.New("its indexes are nested too deeply")
}

func (i *Image) take(source Source, m Manifest) error {
	if !ValidDigest(string(m.Config.Digest)) {
		return errors.New("it is not an OCI or Docker v2 image")
	} else if len(m.Layers) > MaxLayers {
		return fmt.Errorf("it has %d layers, and the limit is %d", len(m.Layers), MaxLayers)
	}
	for _, layer := range m.Layers {
		if !ValidDigest(string(layer.Digest)) || layer.Size < 0 || layer.Size > 1<<50 || !strings.Contains(layer.MediaType, "tar") || strings.Contains(layer.MediaType, "encrypted") {
			return fmt.Errorf("the layer %.100q, of type %.100q, is not a tar archive under a SHA-256", layer.Digest, layer.MediaType)
		}
		i.Layers = append(i.Layers, wire.ImageLayer{Digest: layer.Digest.String(), Size: layer.Size})
	}
	var config struct {
		OS, Architecture string
		Config           wire.ImageConfig
	}
	if _, err := Document(source.Blob, m.Config.Digest.String(), &config); err != nil {
		return err
	} else if cmp.Or(config.OS, "linux") != "linux" || cmp.Or(config.Architecture, runtime.GOARCH) != runtime.GOARCH {
		return fmt.Errorf("it is for %.20s/%.20s, not linux/%s", config.OS, config.Architecture, runtime.GOARCH)
	}
	i.Config = config.Config
	return CheckConfig(i.Config)
}

// CheckConfig refuses what no process could be started with.
func CheckConfig(config wire.ImageConfig) error {
	all := config.User + config.WorkingDir + strings.Join(config.Env, " ")
	if len(all) > maxConfig || len(config.User) > 256 || len(config.WorkingDir) > 4096 || strings.Contains(all, "\x00") {
		return fmt.Errorf("its ENV, USER and WORKDIR hold a NUL byte, or are longer than %d KiB", maxConfig>>10)
	}
	return nil
}

// Compose returns the digest that an image of these parts has.
func Compose(base string, layers []wire.ImageLayer, config wire.ImageConfig) string {
	digests := []string{base}
	for _, layer := range layers {
		digests = append(digests, layer.Digest)
	}
	encoded, _ := json.Marshal([]any{digests, config})
	return digest.FromBytes(encoded).String()
}

// Verified fails at the end of a layer unless it had its size and digest, and reads no more than that size.
func Verified(content io.Reader, layer wire.ImageLayer) io.Reader {
	return &verified{io.LimitedReader{R: content, N: layer.Size}, digest.Digest(layer.Digest).Verifier(), layer.Digest}
}

// DigestError is the digest that some content should have had.
type DigestError string

func (e DigestError) Error() string { return "its content does not have the digest " + string(e) }

type verified struct {
	rest     io.LimitedReader
	verifier digest.Verifier
	digest   string
}

func (v *verified) Read(p []byte) (int, error) {
	n, err := v.rest.Read(p)
	_, _ = v.verifier.Write(p[:n])
	if err == io.EOF && (v.rest.N > 0 || !v.verifier.Verified()) { //nolint:errorlint // any other is a failure already
		err = DigestError(v.digest)
	}
	return n, err
}
