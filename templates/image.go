// Package templates keeps a tenant's images and the templates that name them, with where
// each came from, and gives workers what they need to fetch them.
package templates

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/registry"
	"github.com/bulkhead-sandbox/bulkhead/internal/scratch"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// unusedTime is how long an image that nothing names is kept, such as a build's cached step.
const unusedTime = 24 * time.Hour

// Service is the catalogue.
type Service struct {
	*tenants.Service
	Scheduler *scheduler.Scheduler
	Registry  *registry.Client
	Scratch   scratch.Dir
	// MaxImageBytes bounds an upload, and an image's layers as they are stored.
	MaxImageBytes int64

	resolving singleflight.Group
	resolved  recent
	asking    turns.ByKey
}

// Image never changes, except for the signatures that are known of it. A digest alone names
// none: a tenant has a row only for what it has pulled, uploaded or built itself.
type Image struct {
	store.Owned
	ID string `gorm:"primaryKey"`
	// ParentID is the image whose layers it starts with.
	ParentID, Digest, Base string
	Layers                 []wire.ImageLayer `gorm:"serializer:json"`
	Config                 wire.ImageConfig  `gorm:"serializer:json"`
	Lineage                Lineage           `gorm:"serializer:json"`
	// BlobIDs are those that go when it does.
	BlobIDs   []string `gorm:"serializer:json"`
	KeepUntil time.Time
}

// Lineage is where an image's content came from. What is built on it inherits all of this.
type Lineage struct {
	// Origin is a registry's image, as repository@digest, and Secret what pulls it.
	Origin, Secret string
	Signatures     []registry.Signature
	Uploaded       bool
	// BuiltIn, Marks and Customer are of the sessions that have added to it.
	BuiltIn, Marks []string
	Customer       string
}

// Provenance is what a policy judges.
func (l Lineage) Provenance() policy.Provenance {
	repository, _, _ := strings.Cut(l.Origin, "@")
	return policy.Provenance{Repository: repository, Uploaded: l.Uploaded, BuiltIn: l.BuiltIn, SignedBy: func(key []byte) bool {
		return slices.ContainsFunc(l.Signatures, func(s registry.Signature) bool { return s.By(key) })
	}}
}

// Wire is the image as a worker is told of it.
func (i *Image) Wire() wire.Image {
	return wire.Image{ID: i.ID, Digest: i.Digest, Base: i.Base, Layers: i.Layers, Config: i.Config}
}

// IsRoot reports whether an image's USER names root in one of the usual ways. The worker catches the others.
func IsRoot(user string) bool {
	name, _, _ := strings.Cut(user, ":")
	return name == "" || name == "root" || name == "0"
}

// Derive returns an image that is this one and whatever the caller adds, under an ID that stands for key.
func (i *Image) Derive(key ...string) *Image {
	child := *i
	child.ID, child.ParentID, child.BlobIDs = ids.Derive("img", append([]string{i.ID}, key...)...), i.ID, nil
	child.Layers, child.Config.Env = slices.Clone(i.Layers), slices.Clone(i.Config.Env)
	return &child
}

// FindImage returns nil if the tenant has none of that ID. If it has and is locked, the image stays for as long as tx.
func FindImage(tx *store.Tx, id string) (*Image, error) {
	return store.Maybe[Image](tx, store.ByID(id))
}

// Reuse is FindImage that keeps it for another while.
func Reuse(tx *store.Tx, id string) (*Image, error) {
	_, errKeep := store.Change[Image](tx, store.Set{"keep_until": store.Now().Add(unusedTime)}, store.ByID(id))
	image, err := FindImage(tx, id)
	return image, cmp.Or(errKeep, err)
}

// Add stores an image whose last layers are the staged ones, unless it is there already. It returns the one that stands.
func (s *Service) Add(tx *store.Tx, holder tenants.Holder, image *Image, staged ...*evidence.Staged) (*Image, error) {
	errLock := tenants.LockActive(tx)
	known, err := Reuse(tx, image.ID)
	if err := cmp.Or(errLock, err); known != nil || err != nil {
		return known, err
	}
	var bytes int64
	for _, layer := range staged {
		image.Layers = append(image.Layers, wire.ImageLayer{Digest: layer.Digest, Size: layer.Size, BlobID: layer.BlobID})
		image.BlobIDs, bytes, err = append(image.BlobIDs, layer.BlobID), bytes+layer.Size, cmp.Or(err, evidence.Keep(tx, layer.BlobID))
	}
	if image.ParentID != "" {
		image.Digest = oci.Compose(image.Base, image.Layers, image.Config)
		if parent, failed := Reuse(tx, image.ParentID); parent == nil {
			return nil, cmp.Or(failed, error(problem.New(sdk.CodeConflict, "the image that it rests on was removed meanwhile")))
		}
	}
	if len(image.Layers) > oci.MaxLayers {
		return nil, problem.New(sdk.CodeTooLarge, "an image has at most %d layers; join steps with &&", oci.MaxLayers)
	} else if bytes > 0 {
		err = cmp.Or(err, tenants.Charge(tx, image.ID, holder, sdk.Quota{}, bytes))
	}
	image.KeepUntil = store.Now().Add(unusedTime)
	return image, cmp.Or(err, WantBase(tx, image.Base), store.Insert(tx, image))
}

// OnBase returns a base image as one that can be built on.
func (s *Service) OnBase(tx *store.Tx, ground scheduler.Ground) (*Image, error) {
	return s.Add(tx, tenants.Holder{}, &Image{ID: ids.Derive("img", tx.TenantID(), ground.Image), Digest: ground.Image, Base: ground.Image, Config: ground.Base})
}
