package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Overlay is a layer of the platform's own files. They reach a sandbox this
// way so that it needs no mount from the host.
type Overlay []File

// File is one entry of an Overlay. A directory's name ends in a slash.
type File struct {
	Name    string
	Mode    fs.FileMode
	Content []byte
}

func (o Overlay) key() string {
	sum := sha256.New()
	for _, file := range o {
		fmt.Fprintln(sum, file.Name, file.Mode, sha256.Sum256(file.Content))
	}
	return layerKey(string(sum.Sum(nil)))
}

func (i *Image) addOverlay(ctx context.Context) error {
	i.store.hold(i.store.topKey)
	i.Layers = append(i.Layers, i.store.topKey)
	_, err := i.store.ensure(ctx, "", i.store.topKey, func(dir string) (bytes int64, err error) {
		for _, file := range i.store.top {
			path := filepath.Join(dir, file.Name)
			if strings.HasSuffix(file.Name, "/") {
				err = cmp.Or(err, os.Mkdir(path, 0o700))
			} else {
				err = cmp.Or(err, os.WriteFile(path, file.Content, 0o600))
			}
			bytes, err = bytes+int64(len(file.Content)), cmp.Or(err, os.Chmod(path, file.Mode))
		}
		return bytes, err
	})
	return err
}
