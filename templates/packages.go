package templates

import (
	"cmp"
	"context"
	"io"
	"time"

	cyclonedx "github.com/CycloneDX/cyclonedx-go"
	"github.com/package-url/packageurl-go"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Packages has a worker read a template's image, and returns what writes the list as CycloneDX.
func (s *Service) Packages(ctx context.Context, caller *tenants.Caller, name string) (write func(io.Writer) error, _ error) {
	image, errImage := s.builtImage(ctx, caller, sdk.ActionPoliciesRead, name)
	shown, err := s.Get(ctx, caller, name)
	if err := cmp.Or(errImage, err); err != nil {
		return nil, err
	}
	workerIDs, err := s.workersFor(ctx, caller.TenantID, image, sdk.Prefetch{Workers: 1})
	if err != nil {
		return nil, err
	} else if image.ID == "" {
		image.Base = shown.Image
	}
	packages, err := s.fetchOn(ctx, workerIDs[0], caller.TenantID, image, true)
	components := []cyclonedx.Component{}
	for _, p := range packages {
		var qualifiers packageurl.Qualifiers
		if p.Architecture != "" {
			qualifiers = packageurl.Qualifiers{{Key: "arch", Value: p.Architecture}}
		}
		url := packageurl.NewPackageURL(p.Type, p.Namespace, p.Name, p.Version, qualifiers, "").ToString()
		components = append(components, cyclonedx.Component{Type: cyclonedx.ComponentTypeLibrary, Group: p.Namespace, Name: p.Name, Version: p.Version, PackageURL: url})
	}
	list := cyclonedx.NewBOM()
	list.Components, list.Metadata = &components, &cyclonedx.Metadata{
		Timestamp: time.Now().UTC().Format(time.RFC3339), Component: &cyclonedx.Component{Type: cyclonedx.ComponentTypeContainer, Name: name, Version: shown.Image},
	}
	return func(w io.Writer) error {
		return cyclonedx.NewBOMEncoder(w, cyclonedx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(list, cyclonedx.SpecVersion1_6)
	}, err
}
