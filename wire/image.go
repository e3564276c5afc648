package wire

import (
	"cmp"
)

// Image is a root file system, and how programs run in it.
type Image struct {
	// ID is the tenant's name for it. It is empty for a base image alone.
	ID     string `json:"id,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Base is the digest of the base image that lies under its layers, if one does.
	Base   string       `json:"base,omitempty"`
	Layers []ImageLayer `json:"layers,omitempty"`
	Config ImageConfig  `json:"config,omitzero"`
}

// ImageConfig is what applies of an image's configuration.
type ImageConfig struct {
	User       string   `json:"User,omitempty"`
	Env        []string `json:"Env,omitempty"`
	WorkingDir string   `json:"WorkingDir,omitempty"`
}

// ImageLayer is one layer of an Image.
type ImageLayer struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	// Repository is where it is pulled from. Without one, the server has it, as BlobID.
	Repository string `json:"repository,omitempty"`
	BlobID     string `json:"blob_id,omitempty"`
	// Public is set if its registry gives it to anyone. Only then does a worker share it between tenants.
	Public bool `json:"public,omitempty"`
}

// Fetch asks a worker to get an image ready.
type Fetch struct {
	TenantID string `json:"tenant_id"`
	Image    Image  `json:"image"`
	// Packages asks for the image's package list too.
	Packages bool `json:"packages,omitempty"`
}

// Package is software that an image holds.
type Package struct {
	// Type is that of a package URL: deb, apk, pypi or npm.
	Type, Namespace, Name, Version, Architecture string
}

// Login is what a registry takes for an image. It is empty if it needs none.
type Login struct {
	User, Password string
	// Hosts are the only ones that it may be sent to.
	Hosts []string
}

// LoginRequest asks for an image's Login.
type LoginRequest struct{ TenantID, ImageID string }

// AccountName is an image's USER, which is root if it names none.
func AccountName(user string) string { return cmp.Or(user, "0") }
