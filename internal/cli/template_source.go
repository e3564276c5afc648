package cli

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBuildFile is the API's limit on a Dockerfile.
const maxBuildFile = 256 << 10

// buildSource is a Dockerfile, and the directory that its COPY reads.
type buildSource struct {
	dockerfile, dir string
	ignored         *patternmatcher.PatternMatcher
}

// readBuildSource takes a directory, a Dockerfile's name, or both.
func readBuildSource(dir, file string) (_ *buildSource, err error) {
	if info, err := os.Stat(cmp.Or(dir, ".")); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; give a Dockerfile with --file, or an image with --archive", dir)
	}
	source, name := &buildSource{dir: dir}, cmp.Or(file, filepath.Join(dir, "Dockerfile"))
	source.dockerfile, err = readBuildFile(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && file == "":
		return nil, fmt.Errorf("%s has no Dockerfile; name one with --file", dir)
	case err != nil:
		return nil, err
	case strings.TrimSpace(source.dockerfile) == "":
		return nil, errors.New("the Dockerfile is empty")
	case !source.copies():
		return source, nil
	case dir == "":
		return nil, errors.New("the Dockerfile has COPY, so give the directory to copy from")
	}
	// As in Docker, a Dockerfile's own list takes the place of the directory's.
	source.ignored, err = readIgnored(name+".dockerignore", filepath.Join(dir, ".dockerignore"))
	return source, err
}

// readBuildFile returns UTF-8 with Unix line ends. A pattern that was misread would
// upload what it is there to keep back, so what is not clearly text is refused.
func readBuildFile(name string) (_ string, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return "", err
		}
		defer file.Close()
	}
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBuildFile+1))
	if err != nil {
		return "", err
	} else if len(content) > maxBuildFile {
		return "", fmt.Errorf("%s is over %d KiB", file.Name(), maxBuildFile>>10)
	}
	whole := unixLines.Replace(string(content))
	for i, line := range strings.Split(whole, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", file.Name(), i+1)
		}
	}
	return whole, nil
}

// readIgnored reads the first of the files that there is.
func readIgnored(names ...string) (*patternmatcher.PatternMatcher, error) {
	for _, name := range names {
		content, err := readBuildFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		patterns, err := ignorefile.ReadAll(strings.NewReader(content))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, pattern := range patterns {
			// Some faults show only when a pattern is first used.
			if _, err := patternmatcher.MatchesOrParentMatches("name", []string{strings.TrimPrefix(pattern, "!")}); err != nil || pattern == "!" {
				return nil, fmt.Errorf("%s: %q is not a valid pattern", name, pattern)
			}
		}
		return patternmatcher.New(patterns)
	}
	return patternmatcher.New(nil)
}

var copyInstruction = regexp.MustCompile(`(?im)^[\s\pZ]*COPY\b`)

// copies says whether the build reads the directory at all.
func (s *buildSource) copies() bool { return copyInstruction.MatchString(s.dockerfile) }

// pack writes what is not ignored as tar. Links are stored, not followed, and sockets, pipes and devices are left out.
func (s *buildSource) pack(w io.Writer) error {
	root, err := filepath.EvalSymlinks(s.dir)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		name, errName := filepath.Rel(root, path)
		ignored, err := s.ignored.MatchesOrParentMatches(name)
		switch err = cmp.Or(errName, err); {
		case err != nil:
			return err
		case !ignored:
			return packEntry(archive, path, name)
		case entry.IsDir() && !s.mayExceptBelow(name):
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// mayExceptBelow spares the walk an ignored directory, which is often huge or unreadable, unless a ! could bring back something in it.
func (s *buildSource) mayExceptBelow(dir string) bool {
	return slices.ContainsFunc(s.ignored.Patterns(), func(pattern *patternmatcher.Pattern) bool {
		if !pattern.Exclusion() {
			return false
		}
		parts := strings.Split(pattern.String(), "/")
		for i, name := range strings.Split(dir, "/") {
			if i == len(parts) {
				return false
			} else if strings.Contains(parts[i], "**") {
				return true
			} else if matched, _ := filepath.Match(parts[i], name); !matched {
				return false
			}
		}
		return len(parts) > strings.Count(dir, "/")+1
	})
}

func packEntry(archive *tar.Writer, path, name string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if info.IsDir() {
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	} else if info.Mode()&fs.ModeSymlink != 0 {
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
		return cmp.Or(err, archive.WriteHeader(header))
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read", path)
	}
	return err
}
