package images

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxPackages = 20_000

// Packages lists what the image's own records say that dpkg, apk, pip and npm have installed.
func (i *Image) Packages(ctx context.Context) (found []wire.Package, _ error) {
	err := i.look(ctx, func(root *os.Root) error {
		distribution := strings.Trim(stanza(append(readFile(root, "usr/lib/os-release", 64<<10), readFile(root, "etc/os-release", 64<<10)...), "=")["ID"], `"`)
		return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				listPackages(root, name, distribution, func(p wire.Package) {
					if p.Name != "" && p.Version != "" && len(found) < maxPackages {
						clip := func(s string) string { return strings.Clone(text.Clip(s, 128)) }
						found = append(found, wire.Package{Type: p.Type, Namespace: clip(p.Namespace), Name: clip(p.Name), Version: clip(p.Version), Architecture: clip(p.Architecture)})
					}
				})
			}
			return ctx.Err()
		})
	})
	slices.SortFunc(found, func(a, b wire.Package) int {
		return slices.Compare([]string{a.Type, a.Namespace, a.Name, a.Version, a.Architecture}, []string{b.Type, b.Namespace, b.Name, b.Version, b.Architecture})
	})
	return slices.Compact(found), err
}

func listPackages(root *os.Root, name, distribution string, add func(wire.Package)) {
	dir, file := path.Dir(name), path.Base(name)
	switch {
	case name == "var/lib/dpkg/status" || dir == "var/lib/dpkg/status.d":
		for entry := range bytes.SplitSeq(readFile(root, name, 64<<20), []byte("\n\n")) {
			if f := stanza(entry, ":"); strings.HasSuffix(cmp.Or(f["Status"], " installed"), " installed") {
				add(wire.Package{Type: "deb", Namespace: cmp.Or(distribution, "debian"), Name: f["Package"], Version: f["Version"], Architecture: f["Architecture"]})
			}
		}
	case name == "lib/apk/db/installed" || name == "usr/lib/apk/db/installed":
		for entry := range bytes.SplitSeq(readFile(root, name, 64<<20), []byte("\n\n")) {
			f := stanza(entry, ":")
			add(wire.Package{Type: "apk", Namespace: cmp.Or(distribution, "alpine"), Name: f["P"], Version: f["V"], Architecture: f["A"]})
		}
	case (file == "METADATA" && path.Ext(dir) == ".dist-info") || (file == "PKG-INFO" && path.Ext(dir) == ".egg-info"):
		f := stanza(readFile(root, name, 16<<10), ":")
		add(wire.Package{Type: "pypi", Name: strings.ReplaceAll(strings.ToLower(f["Name"]), "_", "-"), Version: f["Version"]})
	case file == "package.json" && strings.Contains("/"+dir, "/node_modules/"):
		var p struct{ Name, Version string }
		if json.Unmarshal(readFile(root, name, 1<<20), &p) == nil && strings.HasSuffix(dir, "node_modules/"+p.Name) {
			scope, own := path.Split(p.Name)
			add(wire.Package{Type: "npm", Namespace: strings.TrimSuffix(scope, "/"), Name: own, Version: p.Version})
		}
	}
}

// stanza keeps the first value of each of the first keys.
func stanza(lines []byte, separator string) map[string]string {
	fields := map[string]string{}
	for line := range bytes.Lines(lines) {
		if key, value, found := strings.Cut(string(line), separator); found && fields[key] == "" && len(fields) < 64 {
			fields[key] = strings.TrimSpace(value)
		}
	}
	return fields
}
