package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents|unlicense)([.-]|$)`)
	// dpkgEntry takes a package's name and version.
	dpkgEntry = regexp.MustCompile(`(?ms)^Package: (\S+)$.*?^Version: (\S+)$`)
	// npmNames are those of the vendored assets whose directories are named otherwise.
	npmNames = map[string]string{"htmx": "htmx.org", "xterm": "@xterm/xterm", "xterm-addon-fit": "@xterm/addon-fit"}
)

// goModules lists what the linker recorded in each Go program under tree.
func goModules(tree string) ([]part, error) {
	env, err := exec.Command("go", "env", "GOMODCACHE", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	cache, root, _ := strings.Cut(strings.TrimSpace(string(env)), "\n")
	found := map[string]part{}
	err = filepath.WalkDir(tree, func(name string, _ fs.DirEntry, err error) error {
		info, notGo := buildinfo.ReadFile(name)
		if err != nil || notGo != nil {
			return err
		}
		found[info.GoVersion] = part{"golang", "stdlib", strings.TrimPrefix(info.GoVersion, "go"), root}
		for _, m := range append(info.Deps, &info.Main) {
			if m = cmp.Or(m.Replace, m); m.Version != "(devel)" {
				dir, errPath := module.EscapePath(m.Path)
				version, errVersion := module.EscapeVersion(m.Version)
				err = errors.Join(err, errPath, errVersion)
				found[m.Path+"@"+m.Version] = part{"golang", m.Path, m.Version, filepath.Join(cache, dir+"@"+version)}
			}
		}
		return err
	})
	var parts []part
	for _, key := range slices.Sorted(maps.Keys(found)) {
		parts = append(parts, found[key])
	}
	return parts, err
}

// browserAssets lists what the console embeds.
func browserAssets() (parts []part, _ error) {
	const vendor = "ui/assets/vendor"
	entries, err := os.ReadDir(vendor)
	for _, entry := range entries {
		if dash := strings.LastIndex(entry.Name(), "-"); entry.IsDir() && dash > 0 {
			name := entry.Name()[:dash]
			parts = append(parts, part{"npm", cmp.Or(npmNames[name], name), entry.Name()[dash+1:], filepath.Join(vendor, entry.Name())})
		}
	}
	return parts, err
}

// imagePackages lists what dpkg has installed in the base image. It tries each blob
// as a plain layer, since the oci package refuses an image for another architecture.
func imagePackages(name string) ([]part, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for blobs := tar.NewReader(file); ; {
		if _, err := blobs.Next(); err != nil {
			return nil, fmt.Errorf("looking for dpkg's database in %s: %w", name, err)
		}
		files := tar.NewReader(blobs)
		for header, err := files.Next(); err == nil; header, err = files.Next() {
			if path.Clean(header.Name) == "var/lib/dpkg/status" {
				return dpkgPackages(files)
			}
		}
	}
}

func dpkgPackages(database io.Reader) (parts []part, _ error) {
	status, err := io.ReadAll(database)
	for entry := range bytes.SplitSeq(status, []byte("\n\n")) {
		if fields := dpkgEntry.FindSubmatch(entry); fields != nil {
			parts = append(parts, part{kind: "deb", name: "debian/" + string(fields[1]), version: string(fields[2])})
		}
	}
	return parts, err
}
