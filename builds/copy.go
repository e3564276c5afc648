package builds

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

const maxContextEntries, maxName, maxNames = 200_000, 4096, 32 << 20

// buildContext is the upload that COPY reads. It is never unpacked on the server.
type buildContext struct {
	file    *os.File
	entries []entry
}

type entry struct {
	tar.Header
	offset int64
}

func (c *buildContext) close() {
	if c != nil {
		_ = c.file.Close()
	}
}

func readContext(file *os.File) (*buildContext, error) {
	c, position, byName := &buildContext{file: file}, io.NewSectionReader(file, 0, math.MaxInt64), map[string]entry{}
	for archive, names := tar.NewReader(position), 0; len(c.entries) < maxContextEntries; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return c, nil
		} else if err != nil {
			return c, fmt.Errorf("the context is not a whole tar archive: %w", err)
		} else if names += len(header.Name) + len(header.Linkname); names > maxNames || max(len(header.Name), len(header.Linkname)) > maxName {
			return c, fmt.Errorf("a name in the context is longer than %d bytes, or all are than %d MiB", maxName, maxNames>>20)
		}
		e := entry{Header: tar.Header{Typeflag: header.Typeflag, Name: path.Join("/", header.Name), Linkname: strings.Clone(header.Linkname), Mode: header.Mode & 0o777, Size: max(header.Size, 0), ModTime: header.ModTime}}
		e.offset, _ = position.Seek(0, io.SeekCurrent)
		if twin, found := byName[path.Join("/", e.Linkname)]; found && e.Typeflag == tar.TypeLink {
			e.Typeflag, e.Linkname, e.Size, e.offset = twin.Typeflag, twin.Linkname, twin.Size, twin.offset
		}
		if _, sparse := header.PAXRecords["GNU.sparse.major"]; sparse || !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeXGlobalHeader}, e.Typeflag) {
			return c, fmt.Errorf("%.200q in the context is not a plain file, a directory or a link", header.Name)
		} else if e.Typeflag != tar.TypeXGlobalHeader {
			c.entries, byName[e.Name] = append(c.entries, e), e
		}
	}
	return c, fmt.Errorf("the context has more than %d entries", maxContextEntries)
}

// pick returns what a source names, under the names that it gets in the destination: a
// file under its own, and a directory's content without it. lone is set for just one file.
func (c *buildContext) pick(ctx context.Context, source string) (picked []entry, lone bool, _ error) {
	pattern, directories := path.Join("/", source), false
	depth := strings.Count(strings.TrimSuffix(pattern, "/"), "/")
	for _, e := range c.entries {
		parts := strings.SplitN(e.Name, "/", depth+2)
		above := parts[:min(len(parts), depth+1)]
		matched, err := path.Match(pattern, cmp.Or(strings.Join(above, "/"), "/"))
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, false, fmt.Errorf("%q: %w", source, err)
		} else if !matched || (e.Name == "/" && depth > 0) {
			continue
		}
		inside := strings.Join(parts[len(above):], "")
		directories = directories || inside != "" || e.Typeflag == tar.TypeDir
		if e.Name = cmp.Or(inside, path.Base(e.Name)); inside != "" || e.Typeflag != tar.TypeDir {
			picked = append(picked, e)
		}
	}
	if picked == nil && !directories {
		return nil, false, fmt.Errorf("the context has no %q", source)
	}
	return picked, len(picked) == 1 && !directories, nil
}

// pack leaves times out if the archive is only to be hashed.
func (c *buildContext) pack(w io.Writer, entries []entry, times bool) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		if !times {
			e.ModTime = time.Time{}
		}
		if err := archive.WriteHeader(&e.Header); err != nil {
			return err
		} else if err := stream.Copy(archive, io.NewSectionReader(c.file, e.offset, e.Size)); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (j *job) openContext(ctx context.Context) error {
	if j.context != nil {
		return nil
	} else if j.Context == "" {
		return errors.New("the build has no context to copy from")
	}
	file, err := j.service.Templates.OpenUpload(ctx, j.caller.TenantID, "context", j.Context)
	if err == nil {
		j.context, err = readContext(file)
	}
	return err
}

func (j *job) copyFiles(ctx context.Context, in instruction) error {
	words, err := j.expand(append([]string{in.flags["chown"], in.flags["chmod"]}, in.words...)...)
	if err := cmp.Or(err, j.openContext(ctx)); err != nil {
		return err
	}
	owner, mode, sources, target := words[0], words[1], words[2:len(words)-1], words[len(words)-1]
	var entries []entry
	var size int64
	mayRename := len(sources) == 1 && !strings.HasSuffix(target, "/") && path.Base(target) != "."
	for _, source := range sources {
		picked, lone, err := j.context.pick(ctx, source)
		for _, e := range picked {
			size += e.Size
		}
		if entries, mayRename = append(entries, picked...), mayRename && lone; err != nil {
			return err
		} else if len(entries) > maxContextEntries || size > j.service.Templates.MaxImageBytes {
			return errors.New("it copies more than an image can hold")
		}
	}
	for i := 0; i < len(entries) && mode != ""; i++ {
		if entries[i].Mode, err = strconv.ParseInt(mode, 8, 10); err != nil || entries[i].Mode < 0 {
			return fmt.Errorf("--chmod=%s must be octal, up to 777", mode)
		}
	}
	sum := sha256.New()
	if err := j.context.pack(sum, entries, false); err != nil {
		return err
	}
	target = j.absolute(target)
	return j.change(ctx, []string{in.name, owner, target, fmt.Sprint(mayRename), string(sum.Sum(nil))}, true, func(box *step) error {
		if into, err := box.isDirectory(target); err != nil {
			return err
		} else if mayRename && !into {
			target, entries[0].Name = path.Split(target)
		}
		return box.put(target, entries, owner)
	})
}

func (b *step) put(dir string, entries []entry, owner string) error {
	made, err := b.ensureDirectory(dir)
	if err != nil {
		return err
	}
	archive, packing := io.Pipe()
	defer archive.Close()
	go func() { packing.CloseWithError(b.context.pack(packing, entries, true)) }()
	if _, err := b.service.Upload(b.ctx, b.caller, b.at(dir), sessions.Upload{Content: sessions.Archive, Body: archive, Size: -1}); err != nil || owner == "" {
		return err
	}
	var paths []string
	if made {
		paths = []string{dir}
	}
	for _, e := range entries {
		paths = append(paths, path.Join(dir, e.Name))
	}
	return b.chown(owner, paths)
}
