// Command inventory writes a package's bill of materials, and collects the licences of what it holds.
// It reads the built files, so that it cannot drift from them. Run it from the repository's root.
package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	cyclonedx "github.com/CycloneDX/cyclonedx-go"
	"github.com/package-url/packageurl-go"
)

// part is something of others' that a package holds.
type part struct {
	kind, name, version string
	// source is the directory with its licence, unless that travels with it.
	source string
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: inventory VERSION TREE")
	} else if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(version, tree string) error {
	modules, errModules := goModules(tree)
	assets, errAssets := browserAssets()
	packages, err := imagePackages(filepath.Join(tree, "runtime", "base.oci.tar"))
	if err := cmp.Or(errModules, errAssets, err); err != nil {
		return err
	}
	var components []cyclonedx.Component
	for _, p := range slices.Concat(modules, assets, packages) {
		if err := p.copyLicences(filepath.Join(tree, "licenses")); err != nil {
			return err
		}
		slash := strings.LastIndex(p.name, "/")
		url := packageurl.NewPackageURL(p.kind, p.name[:max(slash, 0)], p.name[slash+1:], p.version, nil, "").ToString()
		components = append(components, cyclonedx.Component{BOMRef: url, Type: cyclonedx.ComponentTypeLibrary, Name: p.name, Version: p.version, PackageURL: url})
	}
	list := cyclonedx.NewBOM()
	list.Components, list.Metadata = &components, &cyclonedx.Metadata{Component: &cyclonedx.Component{
		Type: cyclonedx.ComponentTypeApplication, Name: "bulkhead", Version: version, Licenses: &cyclonedx.Licenses{{License: &cyclonedx.License{ID: "Apache-2.0"}}},
	}}
	file, err := os.Create(filepath.Join(tree, "sbom.cdx.json"))
	if err != nil {
		return err
	}
	return cmp.Or(cyclonedx.NewBOMEncoder(file, cyclonedx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(list, cyclonedx.SpecVersion1_6), file.Close())
}

func (p part) copyLicences(to string) error {
	if p.source == "" {
		return nil
	}
	entries, err := os.ReadDir(p.source)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return entry.IsDir() || !licenceName.MatchString(entry.Name()) })
	if len(entries) == 0 {
		return cmp.Or(err, fmt.Errorf("%s has no licence in %s, so it cannot be shipped", p.name, p.source))
	}
	to = filepath.Join(to, p.name+"@"+p.version)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(p.source, entry.Name()))
		if err := cmp.Or(err, os.MkdirAll(to, 0o755), os.WriteFile(filepath.Join(to, entry.Name()), text, 0o644)); err != nil {
			return err
		}
	}
	return nil
}
